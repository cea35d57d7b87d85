"""KubeVirt's stand-in boots real guests, from plain objects."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest
from pexpect.popen_spawn import PopenSpawn

from lab.system import run
from lab.vms import objects
from lab.vms.tiny import READY
from tests.slow.vms.switching import FOR_PODS, FOR_VMS, SECOND

SPACE, PATIENCE = "guests", 600
DRIVER = (
    "sudo sed -i 's/^Components: .*/& contrib non-free non-free-firmware/' /etc/apt/sources.list.d/debian.sources"
    " && sudo apt-get -q update && sudo apt-get -qy install --no-install-recommends"
    " linux-headers-$(uname -r) nvidia-driver nvidia-kernel-dkms nvidia-smi"
)


class Guests:
    def __init__(self, cluster):
        self.cluster, self.lab = cluster, cluster.lab

    def kubectl(self, *args, **options):
        return self.cluster.kubectl(f"--namespace={SPACE}", *args, **options)

    def create(self, *made):
        self.kubectl("create", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": made}))

    def wait(self, what, field, value):
        self.kubectl("wait", what, f"--for=jsonpath={{.status.{field}}}={value}", f"--timeout={PATIENCE}s")

    def start(self, name, image, host, size, card="", **options):
        asked = ("get", "deployment", "virt-controller", "-nkubevirt", "-ojsonpath={..containers[0].args}")
        arguments = json.loads(self.cluster.kubectl(*asked).stdout)
        launcher = arguments[arguments.index("--launcher-image") + 1]
        place = {
            "nodeSelector": {"kubernetes.io/hostname": host},
            "tolerations": [{"key": FOR_PODS, "operator": "Exists"}],
        }
        self.create(objects.claim(name, size), objects.importer(name, launcher, image.url, card, **place))
        self.wait(f"pod/{name}-import", "phase", "Succeeded")
        self.create(objects.vm(name, card=card, terminationGracePeriodSeconds=240, **place, **options))
        self.wait(f"vm/{name}", "printableStatus", "Running")

    def await_line(self, name, text):
        follow = ["logs", "-f", f"-n{SPACE}", f"-lvmi.kubevirt.io/id={name}", "-cguest-console-log", "--tail=-1"]
        log = PopenSpawn([*self.lab.kubectl_command(self.cluster.hub), *follow], timeout=PATIENCE)
        try:
            log.expect(text)
        finally:
            log.proc.kill()
            log.wait()

    def stream(self, name, part):
        kubeconfig = self.lab.host(self.cluster.hub).folder / "kubeconfig"
        script = Path(__file__).with_name("stream.py")
        return [*self.lab.bridge.enter, sys.executable, str(script), str(kubeconfig), SPACE, name, part]

    def console(self, name):
        return PopenSpawn(self.stream(name, "console"), timeout=PATIENCE)


@pytest.fixture
def guests(cluster):
    cluster.kubectl("create", "namespace", SPACE)
    cluster.kubectl("label", "namespace", SPACE, "pod-security.kubernetes.io/enforce=baseline")
    yield Guests(cluster)
    cluster.kubectl("delete", "namespace", SPACE)


def test_tiny_has_one_console_at_a_time_and_goes_off_when_it_is_evicted(cluster, guests, tiny):
    guests.start("tiny", tiny, cluster.hub, "64Mi")
    guests.await_line("tiny", READY)
    first = guests.console("tiny")
    first.sendline("echo $((6 * 7))")
    first.expect("42")
    second = guests.console("tiny")
    first.expect(pexpect.EOF)
    second.sendline("echo $((7 * 7))")
    second.expect("49")

    path = f"/apis/subresources.kubevirt.io/v1/namespaces/{SPACE}/virtualmachineinstances"
    assert "Forbidden" in guests.kubectl("get", "--raw", f"{path}/tiny/console", "--as=nobody", check=False).stderr
    assert "not found" in guests.kubectl("get", "--raw", f"{path}/none/console", check=False).stderr

    pod = guests.kubectl("get", "pods", "-lkubevirt.io=virt-launcher", "-ojsonpath={.items[0].metadata.name}").stdout
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
    guests.kubectl("create", "--raw", f"/api/v1/namespaces/{SPACE}/pods/{pod}/eviction", "-f", "-", input=eviction)
    second.expect("Power down")
    guests.wait("vm/tiny", "printableStatus", "Stopped")
    assert guests.kubectl("get", "vmi", "tiny", "-ojsonpath={.status.phase}").stdout == "Succeeded"


def test_debian_runs_cloud_init_takes_ssh_and_shuts_down_cleanly(cluster, node, guests, debian, tmp_path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    seed = {"ssh_authorized_keys": [(tmp_path / "key.pub").read_text()], "runcmd": ["echo ran >>/var/tmp/ran"]}
    guests.kubectl("create", "secret", "generic", "box", f"--from-literal=userdata=#cloud-config\n{json.dumps(seed)}")
    node.switch(f"vfio --gpu {SECOND}")
    guests.start("box", debian, node.name, "4Gi", memory="1Gi", card=FOR_VMS, seeded=True)

    def ssh(command):
        options = [f"ProxyCommand={shlex.join(guests.stream('box', 'portforward/22'))}", "BatchMode=yes"]
        options += ["StrictHostKeyChecking=accept-new", f"UserKnownHostsFile={tmp_path / 'known'}", "LogLevel=ERROR"]
        argv = ["ssh", "-Fnone", "-i", tmp_path / "key", *(f"-o{each}" for each in options), "debian@box", command]
        return subprocess.run(argv, input="", capture_output=True, text=True, timeout=PATIENCE)

    guests.await_line("box", "finished at")
    found = ssh("hostname; cat /var/tmp/ran; df -BM --output=size / | tail -n 1; systemctl --failed --no-legend")
    name, ran, size = found.stdout.split()
    assert (name, ran) == ("box", "ran") and 3500 < int(size.removesuffix("M")) < 4096
    installed = ssh(f"{DRIVER} && /usr/sbin/dkms status")
    assert installed.stdout.endswith(": installed\n"), installed.stdout + installed.stderr

    console = guests.console("box")
    console.sendline()
    console.expect("box login:")
    guests.kubectl("patch", "vm", "box", "--type=merge", "-p", json.dumps({"spec": {"runStrategy": "Halted"}}))
    console.expect("Power down")
    guests.kubectl("wait", "vmi/box", "--for=delete", f"--timeout={PATIENCE}s")

    guests.kubectl("patch", "vm", "box", "--type=merge", "-p", json.dumps({"spec": {"runStrategy": "Once"}}))
    guests.wait("vm/box", "printableStatus", "Running")
    guests.await_line("box", "finished at")
    assert ssh("cat /var/tmp/ran; sudo dmesg | grep -c 'recovery complete'").stdout.split() == ["ran", "0"]
    ssh("sudo poweroff")
    guests.wait("vmi/box", "phase", "Succeeded")
