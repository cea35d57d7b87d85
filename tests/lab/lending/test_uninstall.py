"""One lent machine behind NAT, from its install to its removal. The tests run in order, each on what the last left."""

import json
import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from lab.system import wait_until

ROOT = Path(__file__).parents[3]
PATIENCE = 120
LENT = "gpufleet.io/lent"
NODE_PORT = 30480
SHED = """
import sys, pathlib
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
api = KubeClient(pathlib.Path("/var/lib/rancher/k3s/agent/kubelet.kubeconfig"), 60)
node = api.request("PATCH", sys.argv[1], {"metadata": {"labels": {sys.argv[2]: None}}})
print(node["metadata"]["labels"].get(sys.argv[2]))
"""
# The owner's own containerd with a container, and rules and a namespace named as Podman and Docker name theirs.
OWNERS = """
systemd-run --quiet --unit owners-containerd -pType=notify -pDelegate=yes containerd --root /var/lib/lab-disk/owner
ctr images import /opt/lab-images/busybox.tar
ctr run --detach --null-io localhost/busybox:lab mine sleep 100000
iptables -t nat -N CNI-0123; iptables -t nat -A POSTROUTING -s 10.88.0.2 -j CNI-0123
iptables -N DOCKER-USER; iptables -A FORWARD -j DOCKER-USER
nft add table inet owners
ip netns add cni-0123
mkdir -p /srv/share /srv/www; echo thesis >/srv/share/thesis; echo owner >/srv/www/index.html
"""
# A namespace in the lab host stands for a network with public addresses, and for the internet behind it.
CAMPUS, INTERNET, OWN_ON_CAMPUS = "198.51.100.2", "203.0.113.9", "198.51.100.1"
OUTSIDE = f"""
ip netns add outside; ip link add campus type veth peer eth0 netns outside
ip address add {OWN_ON_CAMPUS}/24 dev campus; ip link set campus up; ip route add 202.0.0.0/7 via {CAMPUS}
ip -n outside address add {CAMPUS}/24 dev eth0; ip -n outside address add {INTERNET} dev eth0
ip -n outside link set eth0 up
systemd-run --quiet --unit outside -pNetworkNamespacePath=/run/netns/outside busybox httpd -f -h /srv/www
systemd-run --quiet --unit owners-web busybox httpd -f -p {NODE_PORT} -h /srv/www
"""


STATE, STORAGE = "/var/lib/gpufleet", "/var/lib/rancher/k3s/storage"
# A copy of the state, on a small file system of its own that is then filled, hides the real one.
BAD_DAY = f"""
cp -a {STATE} /run/state; mount -t tmpfs -o size=4m,mode=755 small {STATE}; cp -a /run/state/. {STATE}
rm -r /run/state; truncate -s 40 {STATE}/manifest.json /etc/gpufleet/hub.json
! dd if=/dev/zero of={STATE}/filling bs=4k count=2048
"""


class Home:
    def __init__(self, cluster, play):
        self.cluster, self.lab, self.play = cluster, cluster.lab, play
        self.name = f"{cluster.prefix}home"

    def run(self, command, check=True):
        return self.lab.run(self.name, f"exec 2>&1; set -e; {command}", check=check, timeout=600)

    def playbook(self, name, *args, ok=True, **variables):
        return self.play(name, [self.cluster.hub, self.name], *args, extra_vars=variables, ok=ok)

    def install(self, **variables):
        done = self.playbook("install", gpufleet_lent=True, gpufleet_remote_admin=True, **variables)
        self.run("gpufleet node config --cpu-work true")
        return done

    def snapshot(self):
        program = (ROOT / "lab/guest/snapshot.py").read_text()
        return set(self.lab.run(self.name, "python3 -", input=program, timeout=600).stdout.splitlines())

    def manifest(self):
        return json.loads(self.run(f"cat {STATE}/manifest.json").stdout)

    def get(self, kind, name):
        return json.loads(self.cluster.kubectl("get", kind, name, "--ignore-not-found", "-ojson").stdout or "null")

    def create(self, name, container=None, **spec):
        command = ["sh", "-c", "cd /tmp; echo pod >index.html; exec httpd -f -p 8080"]
        probe = {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 20}
        first = {"name": "c", "image": "localhost/busybox:lab", "command": command, "readinessProbe": probe}
        spec |= {"containers": [first | (container or {})], "terminationGracePeriodSeconds": 1}
        spec |= {"nodeSelector": {"kubernetes.io/hostname": self.name}}
        metadata = {"name": name, "labels": {"test": "lent", "app": name}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self.cluster.kubectl("create", "-f", "-", input=json.dumps(pod))

    def start_pod(self):
        self.create("lent-web")
        self.cluster.kubectl("wait", "--for=condition=Ready", "pod/lent-web", f"--timeout={PATIENCE}s")
        self.pid = self.run("pgrep -f '^httpd -f -p 8080'").stdout.split()[0]

    def use_claims(self, pod, script, *claims):
        volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
        mounts = [{"name": claim, "mountPath": f"/{claim}"} for claim in claims]
        container = {"command": ["sh", "-c", script], "volumeMounts": mounts, "readinessProbe": None}
        self.create(pod, container, volumes=volumes, restartPolicy="Never")

    def await_success(self, pod):
        self.cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", f"pod/{pod}", f"--timeout={PATIENCE}s")

    def events(self, name):
        return self.cluster.kubectl("get", "events", f"--field-selector=involvedObject.name={name}").stdout

    def mig_instances(self):
        return self.run("nvidia-smi -L").stdout.count("MIG ")

    def pod_reaches(self, address, port):
        program = shlex.quote(f"import socket; socket.create_connection(({address!r}, {port}), 10)")
        return self.run(f"nsenter -t {self.pid} -n python3 -I -S -c {program}", check=False).returncode == 0


@pytest.fixture(scope="module")
def home(cluster, play):
    home = Home(cluster, play)
    cluster.lab.down([home.name])
    try:
        cluster.lab.up([f"{home.name}=a100:nat"])
        home.playbook("prepare")
        home.run(OWNERS)
        home.before, home.prepared = home.snapshot(), home.manifest()
        home.install()
        home.start_pod()
        yield home
    finally:
        cluster.kubectl("delete", "pods,services,pvc", "-l", "test=lent", "--force", "--wait=false")
        cluster.lab.down([home.name])
        cluster.lab.run(cluster.hub, f"gpufleet node delete {home.name} --release --yes", check=False)


@pytest.fixture
def outside(home):
    home.run(OUTSIDE)
    yield
    home.run("systemctl stop outside owners-web; ip link delete campus; ip netns delete outside")


@pytest.fixture(scope="module")
def used(home):
    """A tenant has left data in each kind of volume that local-path makes, and an admin has cut the cards."""
    for name, kind in (("lent-kept", "local"), ("lent-lost", "hostPath")):
        metadata = {"name": name, "labels": {"test": "lent"}, "annotations": {"volumeType": kind}}
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}
        home.cluster.kubectl("create", "-f", "-", input=json.dumps(claim))
    home.use_claims("lent-writer", "echo results | tee /lent-kept/file /lent-lost/file", "lent-kept", "lent-lost")
    home.lab.run(home.cluster.hub, f"gpufleet sharing set {home.name} --mig all-1g.5gb", timeout=600)
    home.await_success("lent-writer")
    assert home.mig_instances()


def eventually(condition):
    wait_until(condition, PATIENCE, "the change to take effect")


def traces(before, after):
    """The differences that docs/lend/uninstall.md does not list."""
    table = (ROOT / "docs/lend/uninstall.md").read_text().partition("## What stays")[2]
    allowed = re.findall(r"`(/[^`]+)`", " ".join(row.split("|")[1] for row in table.splitlines() if row[:1] == "|"))
    return sorted(
        f"{'+' if line in after else '-'} {line}"
        for line in before ^ after
        if not (line.startswith("file ") and any(fnmatchcase(line.split()[1], pattern) for pattern in allowed))
    )


def test_a_pod_reaches_neither_the_machine_nor_its_networks(home, outside):
    host = home.lab.host(home.name)
    bridge = json.loads(home.run("ip -json address show cni0").stdout)[0]["addr_info"]
    own = [(entry["local"], 22) for entry in bridge if entry["scope"] == "global"]
    closed = [(host.neighbour, 80), (CAMPUS, 80), (host.address, 22), *own]
    assert own
    # No link-local address is dialled. The rules go by the interface, and end in a refusal whatever the address.
    assert re.search(r'iifname .*"cni0".* goto pod_to_machine', home.run("nft list chain inet gpufleet input").stdout)
    assert re.search(r"\n\s*goto refuse\s*}", home.run("nft list chain inet gpufleet pod_to_machine").stdout)
    eventually(lambda: not home.pod_reaches(CAMPUS, 80))
    assert [target for target in closed if home.pod_reaches(*target)] == []
    assert home.pod_reaches(INTERNET, 80)
    # The hub has a private address.
    assert home.pod_reaches("10.43.0.1", 443)

    home.run("systemctl stop gpufleet-protection; nft delete table inet gpufleet")
    assert [target for target in closed if home.pod_reaches(*target)] == closed
    home.run("systemctl start gpufleet-protection; nft delete table inet gpufleet")
    eventually(lambda: not home.pod_reaches(host.neighbour, 80))


def test_services_work_and_a_node_port_stays_the_owners(home, outside):
    spec = {"type": "NodePort", "selector": {"app": "lent-web"}, "ports": [{"port": 8080, "nodePort": NODE_PORT}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "lent", "labels": {"test": "lent"}}}
    home.cluster.kubectl("create", "-f", "-", input=json.dumps({**service, "spec": spec}))
    address = home.get("service", "lent")["spec"]["clusterIP"]
    eventually(lambda: home.pod_reaches(address, 8080))
    fetch = f"ip netns exec outside busybox wget -qO- http://{OWN_ON_CAMPUS}:{NODE_PORT}/"
    assert home.run(fetch).stdout == "owner\n"


def test_critical_pods_and_host_ports_keep_away(home):
    for part in ("", "/status"):
        shed = f"/opt/gpufleet/venv/bin/python -c {shlex.quote(SHED)} /api/v1/nodes/{home.name}{part} {LENT}"
        assert home.run(shed).stdout == "true\n"
    assert LENT not in home.get("node", home.cluster.node)["metadata"]["labels"]

    home.create("lent-critical", priorityClassName="system-cluster-critical")
    home.create("lent-port", {"ports": [{"containerPort": 8080, "hostPort": 22}]})
    for name in ("lent-critical", "lent-port"):
        refused = "--for=jsonpath={.status.conditions[0].reason}=Unschedulable"
        home.cluster.kubectl("wait", refused, f"pod/{name}", f"--timeout={PATIENCE}s")
        home.cluster.kubectl("delete", "pod", name)


def test_the_owners_share_is_enforced_and_their_choice_is_kept(home):
    kept = json.loads(home.run("gpufleet node protect --memory 3G -o json 2>/dev/null").stdout)["kept"]
    total = int(home.run("awk '/^MemTotal/ {print $2}' /proc/meminfo").stdout) * 1024
    limit = "cat /sys/fs/cgroup/memory/kubepods/memory.limit_in_bytes || cat /sys/fs/cgroup/kubepods/memory.max"
    eventually(lambda: home.run(limit).stdout.split()[-1] == str(total - 3 * 2**30))
    count = f"python3 -c 'import os; print(os.cpu_count() - len(os.sched_getaffinity({home.pid})))'"
    assert int(home.run(count).stdout) == kept["cpus"] > 0

    again = home.install(owner_protection_memory="1G")
    assert again.changes[home.name] == ["record the owner_protection settings"]


def test_an_uninstall_through_the_tunnel_is_refused(home):
    refused = home.lab.run(
        home.cluster.hub, f"gpufleet node ssh {home.name} -- gpufleet node uninstall -y", check=False
    )
    assert "came through the tunnel" in refused.stderr


def test_running_work_is_a_refusal_that_leaves_no_hold(home):
    refused = home.run("gpufleet node uninstall --yes --timeout 0", check=False)
    assert refused.returncode == 1
    assert "pod default/lent-web" in refused.stdout
    assert not home.get("node", home.name)["spec"].get("unschedulable")
    home.run(f"kill -0 {home.pid}; systemctl is-active k3s-agent")


def test_it_pauses_with_a_full_disk_damaged_files_and_no_hub(home):
    home.run(BAD_DAY)
    home.lab.link(home.name, False)
    try:
        assert "is paused on this machine" in home.run("gpufleet node pause --reason games").stdout
        cards = json.loads(home.run("gpufleet node status -o json").stdout)["local"]["cards"]
        assert {card["state"] for card in cards}.isdisjoint({"free", "lent"})
    finally:
        home.lab.link(home.name, True)
        home.run(f"umount {STATE}")
    eventually(lambda: "games" in str(home.get("node", home.name)["metadata"]["annotations"]))
    assert "Lifted the owner hold" in home.run(f"kill -0 {home.pid}; gpufleet node resume").stdout


def test_a_busy_volume_stops_the_uninstall_and_keeps_its_files(home, used):
    volume = "/var/lib/kubelet/plugins/share/mount"
    home.run(f"mkdir -p {volume}; mount --bind /srv/share {volume}")
    home.run(f"systemd-run --quiet --unit reader -pType=exec -pWorkingDirectory={volume} sleep 100000")
    stopped = home.run("gpufleet node uninstall --yes --force", check=False)
    home.run("systemctl stop reader")
    assert stopped.returncode == 1
    assert f"{volume} is still mounted" in stopped.stdout
    assert home.run(f"cat {volume}/thesis").stdout == "thesis\n"


def test_the_machine_is_as_before_but_for_its_volumes_and_the_hub_has_dropped_it(home, used):
    assert traces(home.before, home.snapshot())
    said = home.run("gpufleet node uninstall --yes").stdout
    assert said.count("Warning") == 1, said
    assert re.search(rf"default/lent-kept \(.* MiB\) in {STORAGE}/pvc-", said)
    assert home.run(f"cat {STORAGE}/pvc-*/file").stdout == "results\nresults\n"
    manifest = home.manifest()
    del manifest["parents"]["/var/lib/rancher"], manifest["roles"]["parents /var/lib/rancher"]
    assert manifest == home.prepared
    # The stand-in cards keep their MIG mode in the last of these.
    kept = rf". file (/var/lib/rancher(/k3s)? |{STORAGE}|{STATE}/manifest.json|/var/lib/lab-cards/mig-mode-)"
    left = [line for line in traces(home.before, home.snapshot()) if not re.match(kept, line)]
    assert not left, "\n".join(left)
    assert not home.mig_instances()
    assert "Enabled" not in home.run("nvidia-smi --query-gpu=mig.mode.current --format=csv").stdout
    assert "RUNNING" in home.run("ctr task list").stdout
    assert not home.get("node", home.name)
    assert not home.get("noderegistration", home.name)
    assert home.name not in home.cluster.kubectl("get", "secrets", "-n", "kube-system").stdout
    assert "nothing to uninstall" in home.run("gpufleet node uninstall --yes").stdout


def test_the_tenant_is_told_and_after_a_new_install_gets_their_data_or_no_folder(home, used):
    eventually(lambda: all("VolumeNodeGone" in home.events(claim) for claim in ("lent-kept", "lent-lost")))
    assert "node-gone" in home.get("pvc", "lent-kept")["metadata"]["annotations"]["gpufleet.io/volume"]
    planned = home.lab.run(home.cluster.hub, f"gpufleet node delete {home.name} --dry-run")
    assert "default/lent-kept (1Mi claimed)" in planned.stderr
    home.run(f"rm -r {STORAGE}/pvc-*_default_lent-lost")

    home.install()
    home.use_claims("lent-reader", "grep results /lent-kept/file", "lent-kept")
    home.use_claims("lent-loser", "true", "lent-lost")
    home.await_success("lent-reader")
    eventually(lambda: "FailedMount" in home.events("lent-loser"))
    assert "lent-lost" not in home.run(f"ls {STORAGE}").stdout


def test_the_playbook_removes_all_with_a_full_disk_damaged_files_and_no_hub(home):
    home.start_pod()
    home.run(BAD_DAY)
    home.lab.link(home.name, False)
    options = {"uninstall_force": True, "uninstall_purge_driver": True, "uninstall_delete_volumes": True}
    planned = home.playbook("uninstall", "--check", **options)
    done = home.playbook("uninstall", **options)
    assert home.run(f"ls -A {STATE}; umount {STATE}; rm -r {STATE}").stdout == ""
    assert not done.results[home.name][-1]["not_restored"]
    assert planned.changes[home.name] == done.changes[home.name]
    assert done.changes[home.cluster.hub] == []
    assert done.results[home.name][-1]["admin_command"] == f"gpufleet node delete {home.name}"
    named = {line for line in home.snapshot() if re.search("gpufleet|k3s|kube|cni0|^package.*nvidia", line, re.I)}
    # The lab's own, which a bare host has too.
    labs = {line for line in named if re.search(r"gpufleet-lab|lab-kubevirt|^\S+ /var/lib/kubelet ", line)}
    assert not (left := traces(labs, named)), "\n".join(left)
    assert "RUNNING" in home.run("ctr task list").stdout
