"""The rules that let a pod open a connection only once NetworkPolicy has allowed it.

k3s enforces NetworkPolicy with kube-router, which never looks at a pod that it has not yet heard of, at IPv6 in an IPv4
cluster, at ping, or at the NodePort range of the pod's own node. It does mark each packet that it has looked at and
allowed. So the gate, which comes after it, drops the others. A new pod's first packet is sent again, and then passes.
"""

# kube-router's marks: some policy has matched the packet, and the packet has passed.
MATCHED, PASSED = "0x10000", "0x20000"
NEIGHBOURS = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept"
_NEW = 'iifname "cni0" ct state new'
# kube-router waves these through without asking any policy. So it is shown a type or port that nothing uses, and the
# real one is put back behind it. A pod without a policy can thus still ping.
_DISGUISES = (
    ("icmp type", "echo-request", "info-request", "echo-request"),
    ("icmpv6 type", "echo-request", "200", "echo-request"),
)
_INPUT_DISGUISES = tuple((f"{kind} dport", "30000-32767", "0", "ct reply proto-src") for kind in ("tcp", "udp"))


def chains() -> dict[str, list[str]]:
    found = {}
    for hook, disguises in (("input", _DISGUISES + _INPUT_DISGUISES), ("forward", _DISGUISES)):
        found[f"{hook}_before_policy"] = [
            f"type filter hook {hook} priority filter - 1; policy accept;",
            *(f"{_NEW} {field} {real} {field} set {shown}" for field, real, shown, _ in disguises),
        ]
        found[f"{hook}_after_policy"] = [
            f"type filter hook {hook} priority filter + 1; policy accept;",
            *(f"{_NEW} {field} {shown} {field} set {back}" for field, _, shown, back in disguises),
            'iifname "cni0" goto gate',
        ]
    return {
        **found,
        "gate": ["ct state established,related accept", f"meta mark & {PASSED} != 0 accept", NEIGHBOURS, "drop"],
    }
