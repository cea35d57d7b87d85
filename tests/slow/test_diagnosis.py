"""`fleet check`, `node doctor` and `fleet smoke` against real faults. Each test leaves the cluster as it found it."""

import base64
import io
import json
import re
import signal
import subprocess
import sys
import tarfile
from contextlib import contextmanager

import pytest
import yaml

from lab import pods
from lab.system import wait_until
from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play  # noqa: F401
from tests.lab.states import disk_state

SECOND = "0000:47:00.0"
CONFIG = "/etc/rancher/k3s/config.yaml"
GPUFLEET = (sys.executable, "-m", "gpufleet")
PATIENCE = 240
K3S = "/var/lib/rancher/k3s"
SECRET_FILES = (
    "/etc/gpufleet/machine.key /etc/gpufleet/*/*key /etc/gpufleet/hub.kubeconfig /etc/rancher/k3s/token "
    f"/etc/rancher/k3s/k3s.yaml /etc/rancher/node/password {K3S}/server/token {K3S}/agent/*.key /var/lib/dkms/mok.key"
)


class Bench(Cluster):
    def on_node(self, command):
        return self.lab.run(self.node, command).stdout

    def doctor(self, host=None):
        done = self.lab.run(host or self.node, "gpufleet node doctor --timeout 4s -o json", check=False)
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["ok"] else 1)
        assert all(problem["fix"] for check in report["checks"] for problem in check["problems"])
        return {check["name"]: check for check in report["checks"]}

    def finds(self, host=None, **wanted):
        """Wait until these checks, and no others, fail or cannot run, each with that code first."""
        last = {}

        def agrees():
            last.update(self.doctor(host))
            bad = {name: each for name, each in last.items() if each["status"] in ("failed", "unknown")}
            print(found := {name: each["problems"][0]["code"] for name, each in bad.items()})
            return found == wanted

        wait_until(agrees, PATIENCE, f"the doctor to find {wanted}")
        return last

    def check(self, *options, inventory=None):
        command = [*GPUFLEET, "fleet", "check", "-i", inventory or self.lab.inventory(self.hosts), *options]
        return subprocess.run(command, capture_output=True, text=True, check=False, stdin=subprocess.DEVNULL)

    def drift(self, *options, **more):
        done = self.check("-o", "json", *options, **more)
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["ok"] else 1)
        return report | {"hosts": {host["name"]: host for host in report["hosts"]}}

    def smoke_command(self, *options):
        self.lab.kubectl_command(self.hub)
        kubeconfig = self.lab.host(self.hub).folder / "kubeconfig"
        command = ("fleet", "smoke", "--kubeconfig", kubeconfig, "--image", pods.IMAGE, "-o", "json", *options)
        return [*self.lab.bridge.enter, *GPUFLEET, *command]

    def smoke(self, *options):
        done = subprocess.run(self.smoke_command(*options), capture_output=True, text=True, check=False)
        assert self.probes() == ""
        (probe,) = (each for each in json.loads(done.stdout)["probes"] if each["node"] == self.node)
        assert done.returncode == (0 if probe["result"] == "passed" else 1)
        return probe

    def probes(self):
        return self.kubectl("get", "pods,priorityclasses", "-l", "gpufleet.io/smoke", "-o", "name").stdout

    @contextmanager
    def fault(self, cause, cure, host=None):
        self.lab.run(host or self.node, cause)
        try:
            yield
        finally:
            self.lab.run(host or self.node, cure)
        self.finds()


@pytest.fixture(scope="module")
def bench(lab, play):  # noqa: F811
    with Bench(lab, "d").running(play, ["server", "trio"]) as running:
        running.finds()
        yield running


def files(bench):
    """etcd never stops writing, and Python compiles each file of the runtime when it is first used."""
    state, busy = disk_state(bench.lab, bench.hosts), re.compile(r"/db/etcd/|^\./opt/gpufleet/.*/__pycache__\b")
    return {(host, line) for host, lines in state.items() for line in lines if not busy.search(line)}


def codes(entry):
    return [problem["code"] for problem in entry["problems"]]


def test_a_sound_cluster_passes_all_three_and_is_left_as_it_was(bench):
    before = files(bench)
    assert bench.finds()["nvml"]["summary"] == "3 of 3 cards answer."
    assert bench.finds(bench.hub)["cards"]["status"] == "not_needed"
    quiet = bench.check("--quiet")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")
    assert files(bench) ^ before == set()
    assert bench.smoke()["detail"].split()[-1].rstrip(".") in bench.on_node("nvidia-smi -L")


def test_without_root_the_doctor_says_what_it_could_not_check(bench):
    done = bench.lab.run(bench.node, "runuser -u lab -- gpufleet node doctor", check=False)
    assert done.returncode == 1
    assert re.search(r"(?m)^certificates +NOT CHECKED", done.stdout) and re.search(r"(?m)^nvml +ok", done.stdout)


@pytest.mark.parametrize("role", ["node", "hub"])
def test_a_bundle_reads_as_the_machine_and_holds_none_of_its_secrets(bench, role, tmp_path):
    host = getattr(bench, role)
    text = bench.lab.run(host, f"for file in {SECRET_FILES}; do cat $file; echo; done", check=False).stdout
    secrets = set(re.findall(r"[A-Za-z0-9+/_]{16,}", re.sub(r"(?m)^\s*(name|server|cluster|user):.*", "", text)))
    assert len(secrets) > 10 and any(secret.startswith("gfm1_") for secret in secrets)
    words = " ".join(sorted(secrets))
    # In a mount namespace of its own, each file that the capture draws on has them all.
    plant = """set -e; rm -rf /tmp/plant; mkdir /tmp/plant; cd /tmp/plant; read -r words
        plant() { [ ! -e $1 ] || { { cat $1; echo "$2"; } >${1##*/}; mount --bind ${1##*/} $1; }; }
        plant /etc/os-release "BUILD_ID='$words'"; plant /etc/dkms/framework.conf "KBUILD_SIGN_PIN='$words'"
        plant /proc/cmdline "$words"; plant /proc/cpuinfo "$words"; plant /var/lib/dkms/mok.pub "$words"
        record=/var/lib/gpufleet/manifest.json
        sed "s|\\"node_name\\":|\\"mirror\\": \\"$words\\", &|" $record >manifest; mount --bind manifest $record
        grep -q gfm1_ $record /proc/cmdline
        gpufleet node doctor --bundle bundle.tar.gz >/dev/null; gpufleet node doctor --bundle folder >/dev/null
        gpufleet node inspect -o json >live.json; gpufleet node inspect --root folder -o json | cmp - live.json"""
    key = next(secret for secret in secrets if secret.startswith("gfm1_"))
    bench.lab.run(bench.hub, f"gpufleet node pause {host} --reason {key}")
    try:
        bench.lab.run(host, "cat >/tmp/plant.sh", input=plant)
        bench.lab.run(host, "unshare --mount bash /tmp/plant.sh", input=words + "\n")
        packed = base64.b64decode(bench.lab.run(host, "base64 /tmp/plant/bundle.tar.gz").stdout)
        live = json.loads(bench.lab.run(host, "cat /tmp/plant/live.json").stdout)
    finally:
        bench.lab.run(host, "rm -rf /tmp/plant /tmp/plant.sh")
        bench.lab.run(bench.hub, f"gpufleet node resume {host}")
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        whole = "".join(
            entry.name
            + entry.linkname
            + (archive.extractfile(entry).read().decode("latin-1") if entry.isfile() else "")
            for entry in archive
        )
    assert "The hold admin" in whole
    assert [secret for secret in secrets if secret in whole] == []
    (tmp_path / "bundle.tar.gz").write_bytes(packed)
    read = subprocess.check_output([*GPUFLEET, "node", "inspect", "--root", tmp_path / "bundle.tar.gz", "-o", "json"])
    assert json.loads(read) == live and len(live["gpus"]) == (3 if role == "node" else 0)


@pytest.mark.parametrize(("cause", "cure"), [("lose", "restore"), ("hang", "unhang")])
def test_a_sick_card_is_named_and_the_others_still_work(bench, cause, cure):
    with bench.fault(f"lab-card {cause} {SECOND}", f"lab-card {cure} {SECOND}"):
        found = bench.finds(nvml="card_silent", guardian="card_failed")
        assert [SECOND in problem["message"] for problem in found["nvml"]["problems"]] == [True]
        assert bench.smoke()["result"] == "passed"
        if cause == "lose":
            assert "card_failed" in codes(bench.drift()["hosts"][bench.node])


def test_a_stale_module_needs_a_reboot(bench):
    version = bench.on_node("cat /sys/module/nvidia/version").strip()
    with bench.fault("lab-card stale-module 550.90.07", f"lab-card stale-module {version}"):
        found = bench.doctor()
        assert codes(found["driver"]) == ["reboot_needed"] and "550.90.07" in found["driver"]["summary"]
        assert codes(found["nvml"]) == ["card_silent"] * 3
        assert bench.smoke()["result"] == "failed"
        assert "reboot_required" in codes(bench.drift()["hosts"][bench.node])


def test_stopped_services_and_an_edited_file_are_found_and_left_alone(bench):
    units = "gpufleet-guardian gpufleet-tunnel"
    cause = f"cp -p {CONFIG} /tmp/config; echo 'debug: true' >>{CONFIG}; systemctl stop {units}"
    with bench.fault(cause, f"mv /tmp/config {CONFIG}; systemctl start {units}"):
        blind = {"cdi": "no_guardian", "advertised": "no_guardian"}
        bench.finds(guardian="unit_stopped", services="unit_stopped", tunnel="tunnel_down", **blind)
        hosts = bench.drift("--diff")["hosts"]
        assert (hosts[bench.hub]["state"], hosts[bench.node]["state"]) == ("in_sync", "drifted")
        assert {f"write {CONFIG}", "start gpufleet-guardian.service"} <= set(hosts[bench.node]["changes"])
        assert "-debug: true" in hosts[bench.node]["diff"]
        assert bench.smoke()["code"] == "not_advertised"
        assert bench.on_node(f"tail -1 {CONFIG}; systemctl is-active {units}; true").split()[1:] == [
            *("true", "inactive", "inactive")
        ]


def test_a_stopped_hub_and_a_stopped_k3s(bench):
    with bench.fault("systemctl stop gpufleet-hub", "systemctl start gpufleet-hub", bench.hub):
        bench.finds(hub="hub_unreachable")
        bench.finds(bench.hub, hub="hub_unreachable", services="unit_stopped")
    with bench.fault("systemctl stop k3s-agent", "systemctl start k3s-agent"):
        bench.finds(k3s="unit_stopped", **dict.fromkeys(("node", "clock", "advertised", "holds", "pods"), "no_api"))


def test_a_paused_or_full_node_is_skipped_and_nobody_is_evicted(bench):
    with bench.fault("gpufleet node pause", "gpufleet node resume"):
        assert bench.doctor()["holds"]["status"] == "warning"
        assert bench.smoke()["code"] == "paused"
    bench.kubectl("create", "priorityclass", "low", "--value=-10")
    spec = pods.spec("sleep 999", gpus=3, priorityClassName="low")
    tenant = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tenant"}, "spec": spec}
    try:
        bench.kubectl("create", "-f", "-", input=json.dumps(tenant))
        bench.kubectl("wait", "--for=condition=Ready", "pod/tenant", f"--timeout={PATIENCE}s")
        assert bench.smoke()["code"] == "busy"
        assert "deletionTimestamp" not in bench.kubectl("get", "pod", "tenant", "-o", "json").stdout
    finally:
        bench.kubectl("delete", "--ignore-not-found", "pod/tenant", "priorityclass/low")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_smoke_test_leaves_nothing(bench, ending):
    """With kubelet frozen, the probe cannot end before the signal."""
    kubelet = bench.on_node("pidof kubelet").strip()
    bench.on_node(f"kill -STOP {kubelet}")
    default = ("env", "--default-signal=INT")
    with subprocess.Popen([*default, *bench.smoke_command()], stdout=subprocess.PIPE) as process:
        try:
            wait_until(lambda: "pod/" in bench.probes(), PATIENCE, "the probe")
            process.send_signal(ending)
        finally:
            bench.on_node(f"kill -CONT {kubelet}")
        assert process.communicate()[0] == b"" and process.returncode != 0
    if ending is signal.SIGKILL:
        bench.kubectl("delete", "priorityclass", "-l", "gpufleet.io/smoke")
        wait_until(lambda: not bench.probes(), PATIENCE, "the probe to go with its class")
    assert bench.probes() == ""


def test_a_node_that_the_inventory_lacks(bench):
    alone = bench.lab.inventory([bench.hub])
    found = bench.drift(inventory=alone)
    assert codes(found) == ["not_in_inventory"] and bench.node in found["problems"][0]["message"]
    assert bench.drift("--ignore-node", "*node", inventory=alone)["ok"]


def test_a_host_that_is_off_is_no_drift_but_one_that_only_ssh_misses_is_a_failure(bench, tmp_path):
    inventory = yaml.safe_load(bench.lab.inventory(bench.hosts).read_text())
    closed = {"ansible_port": 9, "ansible_ssh_extra_args": "-oControlPath=none"}
    inventory["gpufleet_nodes"]["hosts"][bench.node] |= closed
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
    assert bench.drift(inventory=tmp_path / "hosts.yml")["hosts"][bench.node]["state"] == "failed"
    bench.lab.power_off(bench.node)
    try:
        bench.kubectl("wait", "--for=condition=Ready=Unknown", f"node/{bench.node}", f"--timeout={PATIENCE}s")
        done = bench.check()
        assert done.returncode == 0 and f"Switched off:\n  {bench.node}\n" in done.stdout
        assert bench.smoke()["code"] == "offline"
    finally:
        bench.lab.power_on(bench.node)
    bench.finds()
