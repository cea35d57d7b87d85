"""The tunnel, between the shared cluster's two hosts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import tunnel_layout

from lab.system import wait_until

# The promise is 30 seconds from when the network is there.
RECOVERY = 30
PATIENCE = 90
SPARE, SPARE_PORT = "spare", 29999
TOOLS = Path(sys.executable).parent


class Tunnel:
    def __init__(self, cluster, folder):
        self.cluster, self.lab, self.folder = cluster, cluster.lab, folder
        self.address = self.lab.host(cluster.hub).address
        self.unit = tunnel_layout.client_unit(self.address)
        self.port = self.registration()["tunnelPort"]
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.write_text(self.on_hub("cat /etc/rancher/k3s/k3s.yaml").replace("127.0.0.1", self.address))

    def on_hub(self, command):
        return self.lab.run(self.cluster.hub, command).stdout

    def on_node(self, command, check=True):
        done = self.lab.run(self.cluster.node, f"exec 2>&1; {command}", check=check)
        return done.stdout

    def registration(self):
        return json.loads(self.cluster.kubectl("get", "noderegistration", self.cluster.node, "-ojson").stdout)["spec"]

    def as_admin(self, program, *args, **environment):
        """On the lab's network, with a configuration folder of its own."""
        environment |= {"XDG_CONFIG_HOME": str(self.folder), "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1"}
        argv = [*self.lab.bridge.enter, TOOLS / program, *args]
        return subprocess.run(argv, env=os.environ | environment, input="", capture_output=True, text=True, timeout=300)

    def login(self, *command):
        node = self.cluster.node
        return self.as_admin("gpufleet", "node", "ssh", node, "--kubeconfig", self.kubeconfig, "--", *command)

    def ssh(self, *options, key=tunnel_layout.CLIENT_KEY):
        """The command with which the node's root would use a tunnel key by hand."""
        known = f"-oUserKnownHostsFile={tunnel_layout.KNOWN_HOSTS} -oHostKeyAlias=gpufleet-hub -oBatchMode=yes"
        target = f"-p{tunnel_layout.DEFAULT_PORT} {tunnel_layout.SSHD_USER}@{self.address}"
        return f"ssh -Fnone -i{key} {known} -oExitOnForwardFailure=yes {target} {' '.join(options)}"

    def listens(self, port):
        return bool(self.on_hub(f"ss -Hltn sport = :{port}"))

    def works(self):
        banner = f"timeout 3 head -c4 </dev/tcp/127.0.0.1/{self.port}"
        return self.lab.run(self.cluster.hub, banner, check=False).stdout == "SSH-"

    def status(self, host):
        return json.loads(self.lab.run(host, f"gpufleet node status {self.cluster.node} -o json").stdout)

    def hub_sees(self, state):
        wait_until(lambda: self.status(self.cluster.hub)["tunnel"]["state"] == state, PATIENCE, f"the state {state}")

    def local(self):
        return self.status(self.cluster.node)["local"]["tunnel"]


@pytest.fixture(scope="module")
def tunnel(cluster, tmp_path_factory):
    made = Tunnel(cluster, tmp_path_factory.mktemp("admin"))
    yield made
    wait_until(made.works, PATIENCE, "the tunnel")


@pytest.fixture(scope="module")
def node_key(tunnel):
    """ssh refuses a key of root's own that a group may read."""
    tunnel.on_node(f"install -m600 {tunnel_layout.CLIENT_KEY} /run/tunnel-key")
    yield "/run/tunnel-key"
    tunnel.on_node("rm -f /run/tunnel-key")


def test_an_admin_logs_in_through_the_tunnel(tunnel, cluster):
    done = tunnel.login("id -un; hostname; exit 7")
    assert (done.stdout.split(), done.returncode) == (["root", cluster.node], 7), done.stderr
    tunnel.hub_sees("up")
    assert tunnel.local()["state"] == "up"
    # The login has no network socket: only the machine's own sshd listens.
    assert {line.split()[3][-3:] for line in tunnel.on_node("ss -Hltnp | grep ssh").splitlines()} == {":22"}


def test_a_playbook_runs_through_the_tunnel_with_an_access_key(tunnel, cluster):
    assert tunnel.login("true").returncode == 0  # with the kubeconfig, which fetches the SSH key
    inventory, playbook = tunnel.folder / "fleet.yml", tunnel.folder / "play.yml"
    inventory.write_text("plugin: gpufleet.core.fleet\n")
    task = {"ansible.builtin.shell": "printf '{{ gpufleet_info.cards }} cards' >/run/greeting"}
    playbook.write_text(json.dumps([{"hosts": "mode_nvidia:&tunnel_up", "gather_facts": False, "tasks": [task]}]))
    done = tunnel.as_admin(
        "ansible-playbook",
        *("-i", inventory, playbook),
        GPUFLEET_ACCESS_KEY=cluster.admin_key,
        ANSIBLE_SSH_ARGS="-oControlMaster=no",
        ANSIBLE_PIPELINING="1",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert tunnel.on_node("cat /run/greeting; rm /run/greeting") == "4 cards"


def test_the_hub_service_cannot_read_the_admins_key(tunnel, cluster):
    account = "--as=system:serviceaccount:gpufleet-system:gpufleet-hub"
    secret = ("--namespace", tunnel_layout.KEYS_NAMESPACE, "get", "secret", tunnel_layout.KEYS_SECRET)
    cluster.kubectl(*secret)
    assert "Forbidden" in cluster.kubectl(*secret, account, check=False).stderr
    assert tunnel.on_hub(f"stat -c '%U %a' {tunnel_layout.ADMIN_KEY}") == "root 600\n"


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ("", "open failed"),
        ("id", "open failed"),
        ("-s sftp", "open failed"),
        (f"-N -R 127.0.0.1:{SPARE_PORT}:/dev/null", "forwarding failed"),
        ("-N -R 127.0.0.1:0:/dev/null", "forwarding failed"),
        (f"-N -R {tunnel_layout.METRICS_ADDRESS}:{SPARE_PORT}:/dev/null", "forwarding failed"),
        ("-N -R 127.0.0.3:{port}:/dev/null", "forwarding failed"),
        ("-N -R [::1]:{port}:/dev/null", "forwarding failed"),
        ("-N -R /dev/shm/tunnel-test.sock:/dev/null", "forwarding failed"),
        (f"-W 127.0.0.1:{tunnel_layout.DEFAULT_PORT}", "administratively prohibited"),
        ("-W 127.0.0.1:{port}", "administratively prohibited"),
    ],
)
def test_a_nodes_key_can_do_nothing_else(tunnel, node_key, options, refusal):
    said = tunnel.on_node(f"timeout 20 {tunnel.ssh(options.format(port=tunnel.port), key=node_key)}; echo $?")
    assert refusal in said and said.endswith("255\n"), said


def test_a_removed_node_loses_its_live_tunnel_and_gets_no_other(tunnel, cluster, node_key):
    key = "/run/spare-key"
    public = tunnel.on_node(f"rm -f {key}; ssh-keygen -qt ed25519 -N '' -f {key}; cut -d' ' -f1,2 {key}.pub").strip()
    spec = {"owner": tunnel.registration()["owner"], "tunnelPort": SPARE_PORT, "tunnelKey": public}
    spare = {"apiVersion": "gpufleet.io/v1", "kind": "NodeRegistration", "metadata": {"name": SPARE}, "spec": spec}
    forward = f"-N -R 127.0.0.1:{SPARE_PORT}:/dev/null"
    own_process = tunnel.on_node(f"systemctl show -p MainPID {tunnel.unit}")
    cluster.kubectl("create", "-f-", input=json.dumps(spare))
    try:
        wait_until(lambda: public in tunnel.on_hub(f"cat {tunnel_layout.GRANTS}"), PATIENCE, "the grant")
        assert "forwarding failed" in tunnel.on_node(f"timeout 20 {tunnel.ssh(forward, key=node_key)}", check=False)
        tunnel.on_node(f"{tunnel.ssh('-f', forward, key=key)} >/dev/null 2>&1")
        assert tunnel.listens(SPARE_PORT)
    finally:
        tunnel.on_hub(f"gpufleet node delete {SPARE} --release --yes")
    wait_until(lambda: not tunnel.listens(SPARE_PORT), PATIENCE, "the session to end")
    assert "Permission denied" in tunnel.on_node(f"timeout 20 {tunnel.ssh(forward, key=key)}; rm {key} {key}.pub")
    assert tunnel.on_node(f"systemctl show -p MainPID {tunnel.unit}") == own_process


def test_the_owner_closes_the_login_and_the_hub_cannot_open_it(tunnel, cluster):
    open_login = subprocess.Popen(
        [*tunnel.lab.bridge.enter, TOOLS / "gpufleet", "node", "ssh", cluster.node, "--kubeconfig", tunnel.kubeconfig],
        env=os.environ | {"XDG_CONFIG_HOME": str(tunnel.folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    with open_login:
        open_login.stdin.write(b"echo in\n")
        open_login.stdin.flush()
        assert b"in\n" in iter(open_login.stdout.readline, b"")
        try:
            tunnel.on_node("gpufleet node remote-admin off")
            assert open_login.wait(PATIENCE) == 255
            assert "does not allow remote administration" in tunnel.login("true").stderr
            tunnel.on_node(f"test ! -e {tunnel_layout.LOGIN_KEYS} -a ! -e {tunnel_layout.LOGIN_SOCKET}")
            wait_until(lambda: tunnel.local()["state"] == "up", PATIENCE, "the tunnel")
            cluster.kubectl(
                "patch", "noderegistration", cluster.node, "--type=merge", '-p{"spec":{"remoteAdmin":true}}'
            )
            assert tunnel.login("true").returncode == 255
        finally:
            tunnel.on_node("gpufleet node remote-admin on")
    wait_until(tunnel.works, PATIENCE, "the login")


def test_the_client_retries_until_the_hub_has_dropped_a_dead_holder(tunnel, node_key):
    # A frozen client is what a power cut leaves the hub with: the port is held, and nobody answers. Waiting
    # for it by trying the port, as an admin would, also keeps sshd from sending its keep-alives.
    tunnel.on_node(f"systemctl stop {tunnel.unit}")
    wait_until(lambda: not tunnel.listens(tunnel.port), PATIENCE, "the port to be free")
    holder = tunnel.ssh(f"-f -N -R 127.0.0.1:{tunnel.port}:/dev/null", key=node_key)
    tunnel.on_node(f"systemd-run -u holder -p Type=forking {holder} && systemctl kill -s STOP holder")
    try:
        tunnel.on_node(f"systemctl start {tunnel.unit}", check=False)
        local = tunnel.local()
        assert local["state"] == "down" and f"forwarding failed for listen port {tunnel.port}" in local["reason"]
        wait_until(tunnel.works, RECOVERY, "the tunnel")
    finally:
        tunnel.on_node("systemctl stop holder; systemctl reset-failed holder", check=False)
    assert tunnel.local()["state"] == "up"


def test_a_hub_whose_name_does_not_resolve_yet_is_tried_until_it_does(tunnel):
    named = tunnel_layout.client_unit("hub.example.org")
    hosts, since = tunnel.on_node("cat /etc/hosts"), tunnel.on_node("date +%s").strip()
    tunnel.on_node(f"systemctl stop {tunnel.unit}; systemctl start {named}", check=False)
    try:
        assert tunnel.on_node(f"systemctl show --value -p StartLimitIntervalUSec {named}") == "0\n"

        def failures():
            return tunnel.on_node(f"journalctl -o cat --since=@{since} -u {named}").count("not resolve")

        wait_until(lambda: failures() > 1, PATIENCE, "a second try")
        tunnel.on_node(f"echo {tunnel.address} hub.example.org >>/etc/hosts")
        wait_until(tunnel.works, RECOVERY, "the tunnel")
    finally:
        restore = f"cat >/etc/hosts; systemctl stop {named}; systemctl start --no-block {tunnel.unit}"
        tunnel.lab.run(tunnel.cluster.node, restore, input=hosts)
    wait_until(tunnel.works, PATIENCE, "the tunnel")


def test_it_is_back_after_a_link_cut_that_both_ends_noticed(tunnel, cluster):
    before = tunnel.on_node(f"systemctl show -p MainPID {tunnel.unit}")
    cluster.lab.link(cluster.node, up=False)
    try:
        wait_until(lambda: not tunnel.listens(tunnel.port), PATIENCE, "the hub to notice")
        tunnel.hub_sees("down")
    finally:
        cluster.lab.link(cluster.node, up=True)
    wait_until(tunnel.works, RECOVERY, "the tunnel")
    assert tunnel.on_node(f"systemctl show -p MainPID {tunnel.unit}") != before


@pytest.mark.parametrize("host", ["node", "hub"])
def test_it_is_back_after_a_reboot(tunnel, cluster, host):
    cluster.lab.reboot(getattr(cluster, host))
    wait_until(tunnel.works, RECOVERY, "the tunnel")
    if host == "hub":
        online = f"gpufleet node status {cluster.node} | grep -q 'is online'"
        wait_until(lambda: cluster.lab.run(cluster.node, online, check=False).returncode == 0, 180, "the cluster")
        tunnel.hub_sees("up")
