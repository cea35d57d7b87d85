"""The hub on a real API server: registration, and what each kind of credential cannot do."""

import http.client
import json
import secrets
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient, HubUnreachable
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from lab.system import wait_until

AGENT = "/var/lib/rancher/k3s/agent"
HUB_KUBECONFIG = "/etc/gpufleet/hub.kubeconfig"
SECOND_PORT = 8444


class Hub:
    def __init__(self, cluster):
        self.key = credentials.parse_key(cluster.admin_key)
        self.ip = cluster.lab.host(cluster.hub).address
        self.admin = self.client(self.key.text)

    def client(self, credential, port=8443):
        return HubClient([f"{self.ip}:{port}"], self.key.pin, credential, timeout=120)

    def token(self, **body):
        return self.admin.request("POST", "/tokens", body)

    def redeem(self, token, name, key, port=8443):
        return self.client(token, port).request("POST", "/registrations", {"name": name, "machine_key": key})


def refusal(call, *arguments):
    with pytest.raises(Denied) as refused:
        call(*arguments)
    return refused.value.code


def node_object(name):
    return json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})


def kubectl_as(cluster, host, kubeconfig, command, input=None):
    """All that kubectl printed, with that kubeconfig of that host. The node's own balancer may be stopped."""
    server = f"https://{cluster.lab.host(cluster.hub).address}:6443"
    line = f"k3s kubectl --cache-dir /run/test-cache --kubeconfig {kubeconfig} --server {server} {command} 2>&1"
    return cluster.lab.run(host, line, check=False, input=input).stdout


def join_secrets(cluster):
    selector = ("-l", "gpufleet.io/join-token-for", "-o", "jsonpath={.items[*].metadata.labels.*}")
    return cluster.kubectl("get", "secrets", "-n", "kube-system", *selector).stdout.split()


@pytest.fixture(scope="module")
def hub(cluster, lab):
    """The tests' thread moves to the lab's network, and a second hub process runs beside the service."""
    serve = f"/opt/gpufleet/venv/bin/python -I -m gpufleet.hub --kubeconfig {HUB_KUBECONFIG} --port {SECOND_PORT}"
    lab.run(cluster.hub, f"systemd-run --quiet --collect --unit second-hub --uid gpufleet-hub {serve}")
    with lab.bridge.entered():
        try:
            made = Hub(cluster)

            def healthy():
                with suppress(HubUnreachable):
                    return made.client("", SECOND_PORT).request("GET", "/healthz")

            wait_until(healthy, 90, "the second hub process")
            yield made
        finally:
            lab.run(cluster.hub, "systemctl stop second-hub")


@pytest.fixture
def names(hub):
    """Makes names for nodes and users, and removes what got them."""
    made = []
    yield lambda: made.append(f"t{secrets.token_hex(4)}") or made[-1]
    registered = {each["name"] for each in hub.admin.request("GET", "/registrations")}
    for name in registered.intersection(made):
        hub.admin.request("DELETE", f"/nodes/{name}?release=true")
    for name in {user["name"] for user in hub.admin.request("GET", "/users")}.intersection(made):
        hub.admin.request("DELETE", f"/users/{name}")


def test_site_registered_every_host_and_handed_over_the_admins_key(cluster, hub, lab):
    found = {each["name"]: each for each in hub.admin.request("GET", "/registrations")}
    assert [(found[host]["owner"], found[host]["lent"]) for host in cluster.hosts] == [("admin", False)] * 2
    assert found[cluster.hub]["tunnel_port"] != found[cluster.node]["tunnel_port"]
    assert join_secrets(cluster) == []
    assert (lab.directory / f"{cluster.hub}.admin-key").stat().st_mode & 0o777 == 0o600
    stored = cluster.kubectl("get", "users.gpufleet.io,noderegistrations", "-A", "-o", "json").stdout
    machine_key = lab.run(cluster.node, "cat /etc/gpufleet/machine.key").stdout.strip()
    logs = "".join(lab.run(host, "journalctl --no-pager").stdout for host in cluster.hosts)
    assert credentials.digest(hub.key.secret) in stored and credentials.digest(machine_key) in stored
    for secret in (hub.key.secret, hub.key.text, machine_key, "gft1_"):
        assert secret not in stored + logs


def test_of_fifty_machines_with_one_token_exactly_one_wins(cluster, hub, names):
    token = hub.token()
    machines = [(names(), credentials.new_machine_key(), (8443, SECOND_PORT)[n % 2]) for n in range(50)]
    start = threading.Barrier(len(machines))

    def redeem(machine):
        start.wait()
        try:
            return hub.redeem(token["token"], *machine)["name"]
        except Denied as refused:
            return refused.code

    with ThreadPoolExecutor(len(machines)) as pool:
        outcomes = list(pool.map(redeem, machines))
    assert outcomes.count("token_used") == 49
    ((name, key, _),) = (machine for machine in machines if machine[0] in outcomes)
    roster = cluster.kubectl("get", "configmap", "-n", "gpufleet-system", "gpufleet-roster", "-o", "json").stdout
    assert set(json.loads(roster)["data"]) & {machine[0] for machine in machines} == {name}
    assert hub.redeem(token["token"], name, key)["bootstrap_token"].startswith("K10")
    assert join_secrets(cluster) == [name]
    assert refusal(hub.redeem, token["token"], names(), key) == "token_other_name"
    listed = next(each for each in hub.admin.request("GET", "/tokens") if each["id"] == token["id"])
    assert (listed["state"], listed["node"]) == ("used", name)


def test_machines_that_register_at_once_get_different_ports(hub, names):
    machines = [
        (hub.token()["token"], names(), credentials.new_machine_key(), (8443, SECOND_PORT)[n % 2]) for n in range(8)
    ]
    with ThreadPoolExecutor(len(machines)) as pool:
        ports = list(pool.map(lambda machine: hub.redeem(*machine)["tunnel_port"], machines))
    assert len(set(ports)) == len(machines) and all(ports)


def test_each_bad_token_gets_its_own_message_before_the_host_changes(cluster, hub, lab, play, names, tmp_path):
    expired, used, revoked, good = hub.token(ttl="1s"), hub.token(), hub.token(), hub.token()
    hub.redeem(used["token"], names(), credentials.new_machine_key())
    hub.admin.request("DELETE", f"/tokens/{revoked['id']}")
    other_pin = credentials.parse_token(good["token"])._replace(pin=credentials.pin_of(b"another key"))
    cases = {
        "expired at": expired["token"],
        "already used": f' "{used["token"][:60]}\r\n  {used["token"][60:]}" ',
        "was revoked": revoked["token"],
        "mistyped or cut short": good["token"][:-1],
        "is a k3s token": f"K10{'a' * 64}::abcdef.0123456789abcde",
        "wrong certificate, so nothing was sent": other_pin.text,
    }
    inventory = yaml.safe_load(lab.inventory([cluster.node]).read_text())
    node = inventory["gpufleet_nodes"]["hosts"].pop(cluster.node)
    hosts = {f"case{n}": node | {"gpufleet_token": token} for n, token in enumerate(cases.values())}
    inventory["gpufleet_nodes"]["hosts"] = hosts
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
    run = play("install", tmp_path / "hosts.yml", "-vvv", "--forks=6", ok=False)
    for host, (message, token) in zip(hosts, cases.items(), strict=True):
        assert message in run.results[host][-1]["msg"]
        assert run.recap[host]["changed"] == 0
        assert token.strip(' "')[20:45] not in run.output
    hub.admin.request("DELETE", f"/tokens/{good['id']}")


def test_the_hubs_account_reads_no_secret_and_mints_only_join_tokens(cluster, hub):
    def secret(kind="bootstrap.kubernetes.io/token", annotations=None, **changes):
        data = {"token-id": "abcdef", "token-secret": "a" * 16, "expiration": "2001-01-01T00:00:00Z"}
        data |= {"auth-extra-groups": "system:bootstrappers:k3s:default-node-token"} | changes
        metadata = {"name": "bootstrap-token-abcdef", "labels": {"gpufleet.io/join-token-for": "x"}}
        body = {"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata | {"annotations": annotations}}
        return json.dumps(body | {"stringData": {key: value for key, value in data.items() if value is not None}})

    def run(command, input=None):
        return kubectl_as(cluster, cluster.hub, HUB_KUBECONFIG, command, input)

    create = "create -n kube-system --dry-run=server --validate=false -f -"
    assert "created" in run(create, secret())
    for wrong in (
        secret(**{"auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token"}),
        secret(expiration=None),
        secret("kubernetes.io/service-account-token", {"kubernetes.io/service-account.name": "default"}),
    ):
        assert "may create no Secret but" in run(create, wrong)
    for path in (
        "secrets",
        f"namespaces/kube-system/secrets/{cluster.node}.node-password.k3s",
        "namespaces/gpufleet-system/secrets",
    ):
        assert "Forbidden" in run(f"get --raw /api/v1/{path}")
    cluster.kubectl("create", "secret", "generic", "-n", "kube-system", "not-the-hubs")
    try:
        assert "may delete no Secret but" in run("delete --raw /api/v1/namespaces/kube-system/secrets/not-the-hubs")
    finally:
        cluster.kubectl("delete", "secret", "-n", "kube-system", "not-the-hubs", check=False)
    assert "may not delete a server" in run(f"delete node {cluster.hub} --dry-run=server")
    status = "cat /proc/$(systemctl show -p MainPID --value gpufleet-hub)/status"
    fields = dict(
        line.split(":\t") for line in cluster.lab.run(cluster.hub, status).stdout.splitlines() if ":\t" in line
    )
    assert (fields["Uid"].split()[0] != "0", int(fields["CapBnd"], 16), fields["NoNewPrivs"]) == (True, 0, "1")


@pytest.mark.parametrize("certificate", ["kubelet", "k3scontroller"])
def test_a_nodes_certificates_reach_nothing_of_the_hubs(cluster, hub, certificate):
    def run(command, input=None):
        return kubectl_as(cluster, cluster.node, f"{AGENT}/{certificate}.kubeconfig", command, input)

    assert cluster.node in run(f"get --raw /api/v1/nodes/{cluster.node}")
    ours = "/apis/gpufleet.io/v1"
    for command in (
        f"get --raw {ours}/namespaces/gpufleet-system/users",
        f"get --raw {ours}/namespaces/gpufleet-system/registrationtokens",
        "get --raw /api/v1/namespaces/gpufleet-system/secrets/gpufleet-hub-token",
        f"""patch noderegistration {cluster.node} --type merge -p '{{"spec": {{"owner": "me"}}}}'""",
        """patch configmap -n gpufleet-system gpufleet-roster -p '{"data": {"second": "1"}}'""",
        f"label node {cluster.hub} touched=yes",
        "create --raw /api/v1/nodes -f -",
    ):
        assert "Forbidden" in run(command, node_object("second")), command


def test_a_machine_key_is_good_for_its_own_registration_alone(cluster, hub, lab):
    key = lab.run(cluster.node, "cat /etc/gpufleet/machine.key").stdout.strip()
    ask = hub.client(credentials.machine_credential(key, cluster.node)).request
    assert [each["name"] for each in ask("GET", "/registrations")] == [cluster.node]
    assert refusal(ask, "PATCH", f"/registrations/{cluster.node}", {"owner": "me"}) == "bad_request"
    assert refusal(ask, "PATCH", f"/registrations/{cluster.hub}", {"remote_admin": True}) == "not_found"
    assert refusal(ask, "DELETE", f"/nodes/{cluster.hub}") == "not_found"
    for request in (("GET", "/tokens"), ("POST", "/tokens", {}), ("GET", "/users"), ("POST", "/users/admin/keys")):
        assert refusal(ask, *request) == "forbidden"
    assert refusal(ask, "POST", "/registrations", {"name": "second", "machine_key": key}) == "malformed_credential"
    assert refusal(hub.client(credentials.machine_credential(key, cluster.hub)).request, "GET", "/me") == "node_unknown"


def test_a_bootstrap_token_makes_no_second_node_and_goes_once_its_node_is_up(cluster, hub, lab, names, tmp_path):
    name, second = names(), names()
    bearer = hub.redeem(hub.token()["token"], name, credentials.new_machine_key())["bootstrap_token"].partition("::")[2]
    ca = lab.run(cluster.node, f"cat {AGENT}/server-ca.crt").stdout

    def post(path, body, headers, identity=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=ca)
        if identity:
            context.load_cert_chain(identity)
        with closing(http.client.HTTPSConnection(hub.ip, 6443, context=context, timeout=60)) as connection:
            connection.request("POST", path, body, headers)
            return connection.getresponse().read()

    def make_node(node):
        key = ec.generate_private_key(ec.SECP256R1())
        request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, SHA256()).public_bytes(Encoding.DER)
        headers = {"Authorization": f"Bearer {bearer}", "k3s-Node-Name": node, "k3s-Node-Password": "any"}
        certificate = post("/v1-k3s/client-kubelet.crt", request, headers)
        (tmp_path / node).write_bytes(
            certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )
        return json.loads(
            post("/api/v1/nodes", node_object(node), {"Content-Type": "application/json"}, tmp_path / node)
        )

    try:
        assert f"{second} has no gpufleet registration" in make_node(second)["message"]
        assert make_node(name)["kind"] == "Node"
        assert join_secrets(cluster) == [name]
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2999-01-01T00:00:00Z"}
        cluster.kubectl(
            "patch", "node", name, "--subresource=status", "-p", json.dumps({"status": {"conditions": [ready]}})
        )
        wait_until(lambda: join_secrets(cluster) == [], 60, "the hub to delete the bootstrap token")
    finally:
        hub.admin.request("DELETE", f"/nodes/{second}")


def test_owners_are_kept_apart_and_every_change_is_logged(cluster, hub, lab, names):
    ann, bob, node = names(), names(), names()
    anns, bobs = (hub.client(hub.admin.request("POST", "/users", {"name": n})["key"]).request for n in (ann, bob))
    token, spare = anns("POST", "/tokens", {}), anns("POST", "/tokens", {})
    hub.redeem(token["token"], node, credentials.new_machine_key())
    assert bobs("GET", "/tokens") == bobs("GET", "/registrations") == []
    for request in (
        ("DELETE", f"/tokens/{spare['id']}"),
        ("GET", f"/registrations/{node}"),
        ("DELETE", f"/nodes/{node}"),
    ):
        assert refusal(bobs, *request) == "not_found"
    assert refusal(bobs, "POST", "/tokens", {"owner": ann}) == "forbidden"
    take = (bobs("POST", "/tokens", {})["token"], node, credentials.new_machine_key())
    assert refusal(hub.redeem, *take) == "name_taken"
    anns("DELETE", f"/nodes/{node}")
    assert refusal(hub.redeem, *take) == "name_reserved"
    hub.admin.request("DELETE", f"/nodes/{node}?release=true")
    assert hub.redeem(*take)["owner"] == bob
    entries = map(json.loads, lab.run(cluster.hub, "journalctl -q -o cat -t gpufleet-audit").stdout.splitlines())
    assert {(entry["by"], entry["action"], entry["subject"]) for entry in entries} >= {
        ("admin:admin", "user.add", ann),
        (f"owner:{ann}", "token.create", token["id"]),
        (f"owner:{ann}", "node.register", node),
        (f"owner:{ann}", "node.remove", node),
        ("admin:(lab)", "user.add", "admin"),
    }


def test_guessing_is_limited_and_valid_callers_are_not(hub):
    token = hub.token()
    guess = credentials.parse_token(hub.token(ttl="1s")["token"])

    def preview(text):
        return hub.client(text, SECOND_PORT).request("POST", "/registrations/preview", {"name": "guessed"})

    codes = [refusal(preview, guess._replace(secret=secrets.token_hex(20)).text) for _ in range(15)]
    assert (codes[0], codes[-1]) == ("token_unknown", "rate_limited")
    assert preview(token["token"])["owner"] == "admin"
    hub.admin.request("DELETE", f"/tokens/{token['id']}")


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_request_is_refused(cluster, hub, chunked):
    """The connection also shows that the certificate is good for whoever trusts the hub's CA."""
    template = '{{index .data "ca.crt" | base64decode}}'
    ca = cluster.kubectl(
        "get", "secret", "-n", "gpufleet-system", "gpufleet-hub-tls", f"-ogo-template={template}"
    ).stdout
    connection = http.client.HTTPSConnection(hub.ip, 8443, context=ssl.create_default_context(cadata=ca), timeout=60)
    connection.putrequest("POST", "/api/v1/registrations")
    connection.putheader(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", str(2**30))))
    connection.endheaders(b"10001\r\n" + b" " * 0x10001 if chunked else None)
    response = connection.getresponse()
    assert (response.status, json.load(response)["code"]) == (413, "too_large")


def test_the_modules_keep_users_and_tokens(cluster, hub, play, names, tmp_path):
    user = {"gpufleet.core.user": {"name": (name := names())}}
    revoke = {"gpufleet.core.registration_token": {"state": "absent", "id": "{{ made['id'] }}"}}
    tasks = [
        *(user | {"check_mode": True}, user, user),
        {"gpufleet.core.registration_token": {"owner": name, "ttl": "2h"}, "register": "made"},
        *(revoke, revoke),
        {"gpufleet.core.registration_token_info": {"owner": name}},
    ]
    book = {"hosts": cluster.hub, "become": True, "gather_facts": False, "tasks": tasks}
    (tmp_path / "play.yml").write_text(json.dumps([book]))
    results = play(tmp_path / "play.yml", [cluster.hub]).results[cluster.hub]
    assert [result["changed"] for result in results] == [True, True, False, True, True, False, False]
    assert hub.client(results[1]["key"]).request("GET", "/me") == {"name": name, "role": "owner"}
    assert [(token["id"], token["state"]) for token in results[-1]["tokens"]] == [(results[3]["id"], "revoked")]


def test_a_new_disk_displaces_no_node_and_joins_once_the_old_one_is_deleted(cluster, hub, lab, play):
    node, create = cluster.node, "create --raw /api/v1/nodes -f -"
    old_key = lab.run(node, "cat /etc/gpufleet/machine.key").stdout.strip()
    identity = f"/etc/gpufleet/machine.key /etc/rancher/node/password /etc/rancher/k3s/token {AGENT}/client-kubelet.*"
    lab.run(node, f"systemctl stop k3s-agent; mkdir -p /run/old; mv {identity} /run/old")
    try:
        token = hub.token()
        assert refusal(hub.redeem, token["token"], node, credentials.new_machine_key()) == "name_taken"
        hub.admin.request("DELETE", f"/tokens/{token['id']}")
        run = play("install", cluster.hosts, ok=False)
        assert f"gpufleet node delete {node}" in run.results[node][-1]["msg"]
        assert cluster.hub not in run.recap

        hub.admin.request("DELETE", f"/nodes/{node}")
        assert node not in cluster.kubectl("get", "nodes,secrets,noderegistrations", "-A", "-o", "name").stdout
        stem = "/run/old/client-kubelet"
        old = f"{AGENT}/kubelet.kubeconfig --client-certificate {stem}.crt --client-key {stem}.key"
        assert "has no gpufleet registration" in kubectl_as(cluster, node, old, create, node_object(node))
        assert (
            refusal(hub.client(credentials.machine_credential(old_key, node)).request, "GET", "/me") == "node_unknown"
        )
    finally:
        hub.admin.request("DELETE", f"/nodes/{node}")
        lab.run(node, "rm -r /run/old")
        run = play("install", cluster.hosts, "-vvv")
    assert cluster.kubectl("get", "node", node, "-o", "jsonpath={.status.allocatable.nvidia\\.com/gpu}").stdout == "4"
    assert join_secrets(cluster) == []
    bootstrap = lab.run(node, "cat /etc/rancher/k3s/token").stdout.strip().rpartition(".")[2]
    assert not any(secret in run.output for secret in ("gft1_", "gfm1_", bootstrap))
