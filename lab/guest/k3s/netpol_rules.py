"""The filter rules of the stand-in for kube-router, after its pkg/controllers/netpol in v2.6.

The chains, their order and the two marks are upstream's, and so are the gaps: ping, a node's own NodePort range,
traffic from a pod's own node, IPv6, and any pod whose address the API does not show. A chain stands for each ipset.
"""

import hashlib
import ipaddress
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from .kube import Object

HOOKS = {name: f"KUBE-ROUTER-{name}" for name in ("INPUT", "FORWARD", "OUTPUT")}
MATCHED, PASSED = "0x10000/0x10000", "0x20000/0x20000"
POD_CHAIN, POLICY_CHAIN = "KUBE-POD-FW-", "KUBE-NWPLCY-"
_COMMON, _MATCH = f"{POLICY_CHAIN}COMMON", f"{POLICY_CHAIN}DEFAULT"
_NODE_PORTS = "30000:32767"
# For each direction: the policy's key, its rules' key for peers, and the flags for the pod's and the peer's address.
_DIRECTIONS = {"Ingress": ("ingress", "from", "-d", "-s"), "Egress": ("egress", "to", "-s", "-d")}

Chains = dict[str, list[str]]


@dataclass(frozen=True)
class World:
    pods: Sequence[Object]
    namespaces: Sequence[Object]
    policies: Sequence[Object]

    def select(self, namespaces: Iterable[str], selector: Object) -> list[Object]:
        names = set(namespaces)
        return [
            pod
            for pod in self.pods
            if _actionable(pod) and pod["metadata"]["namespace"] in names and _selects(selector, pod)
        ]

    def targets(self, policy: Object) -> list[Object]:
        return self.select([policy["metadata"]["namespace"]], policy["spec"].get("podSelector", {}))

    def peers(self, policy: Object, peer: Object) -> list[Object]:
        if "namespaceSelector" in peer:
            chosen = (each for each in self.namespaces if _selects(peer["namespaceSelector"], each))
            return self.select((each["metadata"]["name"] for each in chosen), peer.get("podSelector", {}))
        return self.select([policy["metadata"]["namespace"]], peer["podSelector"]) if "podSelector" in peer else []


def chains(world: World, service_cidr: str, node_ips: Sequence[str]) -> Chains:
    icmp = ("echo-request", "destination-unreachable", "time-exceeded")
    found: Chains = {
        **{chain: [] for chain in HOOKS.values()},
        _MATCH: [f"-j MARK --set-xmark {MATCHED}"],
        _COMMON: [
            "-m conntrack --ctstate INVALID -j DROP",
            "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
            *(f"-p icmp --icmp-type {kind} -j ACCEPT" for kind in icmp),
        ],
    }
    found[HOOKS["INPUT"]] = [
        f"-d {service_cidr} -j RETURN",
        *(f"-p {kind} -m addrtype --dst-type LOCAL --dport {_NODE_PORTS} -j RETURN" for kind in ("tcp", "udp")),
    ]
    for policy in world.policies:
        found |= _policy_chains(world, policy)
    for pod in world.pods:
        if _actionable(pod) and pod["status"].get("hostIP") in node_ips:
            chain = _name(POD_CHAIN, pod)
            found[chain] = _pod_rules(world, pod)
            for hook, rules in ((hook, found[name]) for hook, name in HOOKS.items()):
                rules += [f"{flag} {_ip(pod)} -j {chain}" for flag in (("-s",) if hook == "INPUT" else ("-d", "-s"))]
    return found


def _pod_rules(world: World, pod: Object) -> list[str]:
    ip = _ip(pod)
    rules = [f"-j {_COMMON}", f"-m addrtype --src-type LOCAL -d {ip} -j ACCEPT"]
    own = [policy for policy in world.policies if pod in world.targets(policy)]
    for direction, (_, _, flag, _) in _DIRECTIONS.items():
        if not any(direction in policy["spec"]["policyTypes"] for policy in own):
            rules.append(f"{flag} {ip} -j {_MATCH}")
    for policy in own:
        first, *more = policy["spec"]["policyTypes"]
        only = "" if more else f"{_DIRECTIONS[first][2]} {ip} "
        rules.append(f"{only}-j {_name(POLICY_CHAIN, policy)}")
    return [
        *rules,
        f"-m mark ! --mark {MATCHED} -j REJECT",
        "-j MARK --set-mark 0/0x10000",
        f"-j MARK --set-mark {PASSED}",
    ]


def _policy_chains(world: World, policy: Object) -> Chains:
    top, targets = _name(POLICY_CHAIN, policy), world.targets(policy)
    found: Chains = {top: []}
    for direction in policy["spec"]["policyTypes"]:
        key, peers_key, own_flag, peer_flag = _DIRECTIONS[direction]
        chain = _name(POLICY_CHAIN, policy, key)
        found[top] += [f"{own_flag} {_ip(pod)} -j {chain}" for pod in targets]
        found[chain] = []
        for index, rule in enumerate(policy["spec"].get(key, [])):
            peers = rule.get(peers_key, [])
            pods = [pod for peer in peers for pod in world.peers(policy, peer)]
            members = _name(POLICY_CHAIN, policy, key, index)
            found[members] = [f"{peer_flag} {_ip(pod)} -g {_MATCH}" for pod in pods]
            found[members] += _blocks(peers, peer_flag) if peers else [f"-g {_MATCH}"]
            local = world.select([policy["metadata"]["namespace"]], {})
            listeners = targets if direction == "Ingress" else pods if peers else local
            found[chain] += [f"{port}-j {members}" for port in _ports(rule.get("ports", []), listeners)]
    return found


def _blocks(peers: Sequence[Object], flag: str) -> list[str]:
    """All of a rule's blocks share one set, in which the narrowest entry decides."""
    verdicts = {}
    for block in (peer["ipBlock"] for peer in peers if "ipBlock" in peer):
        verdicts[ipaddress.ip_network(block["cidr"], strict=False)] = f"-g {_MATCH}"
        verdicts |= {ipaddress.ip_network(text, strict=False): "-j RETURN" for text in block.get("except", [])}
    networks = sorted((network for network in verdicts if network.version == 4), key=lambda each: -each.prefixlen)
    return [f"{flag} {network} {verdicts[network]}" for network in networks]


def _ports(ports: Sequence[Object], listeners: Sequence[Object]) -> Iterator[str]:
    if not ports:
        yield ""
    for entry in ports:
        protocol, port = entry["protocol"].lower(), entry.get("port")
        if port is None:
            yield f"-p {protocol} "
        elif isinstance(port, int):
            yield f"-p {protocol} --dport {port}:{entry.get('endPort', port)} "
        else:
            for pod in listeners:
                for declared in (each for box in pod["spec"]["containers"] for each in box.get("ports", [])):
                    if (declared.get("name"), declared["protocol"]) == (port, entry["protocol"]):
                        yield f"-d {_ip(pod)} -p {protocol} --dport {declared['containerPort']} "


def _selects(selector: Object, item: Object) -> bool:
    labels = item["metadata"].get("labels", {})

    def holds(term: Object) -> bool:
        present = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return present == (term["operator"] in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        map(holds, selector.get("matchExpressions", []))
    )


def _actionable(pod: Object) -> bool:
    ended = pod["status"].get("phase") in ("Failed", "Succeeded")
    return bool(_ip(pod)) and not ended and not pod["spec"].get("hostNetwork")


def _ip(pod: Object) -> str:
    return str(pod["status"].get("podIP", ""))


def _name(prefix: str, item: Object, *part: object) -> str:
    identity = (item["metadata"]["namespace"], item["metadata"]["name"], *part)
    return prefix + hashlib.sha256(repr(identity).encode()).hexdigest()[:16].upper()
