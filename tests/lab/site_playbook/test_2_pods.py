"""On the A100 host no driver stands behind the device number, so an open that is allowed ends in ENXIO, not EPERM."""

import json
import re

import pytest

from lab import pods
from lab.system import wait_until

TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"


def look(lab, **options):
    """The UUIDs that a pod on the A100 host sees, and the minors that it can open, even by making its own nodes."""
    major = int(lab.run("a100", "stat -c %t /dev/nvidia0").stdout, 16)
    script = f"""nvidia-smi -L; ls /dev | grep 'nvidia[0-9]'
        for n in 0 1 2 3; do mknod /tmp/$n c {major} $n; echo "minor $n: $(cat /tmp/$n 2>&1)"; done"""
    printed = pods.run(lab, "look", pods.spec(script, node="a100", **options))
    allowed = re.findall(r"minor (\d): .*No such device or address", printed)
    assert len(allowed) + printed.count("Operation not permitted") >= 4, printed
    assert re.findall(r"^nvidia(\d)$", printed, re.MULTILINE) == allowed
    return re.findall(r"UUID: (GPU-[0-9a-f-]+)", printed), allowed


@pytest.mark.parametrize("more", [{}, {"runtimeClassName": "nvidia", "env": {"NVIDIA_VISIBLE_DEVICES": "all"}}])
def test_a_pod_can_open_its_own_card_and_no_other(site, lab, more):
    (uuid,), (minor,) = look(lab, gpus=1, **more)
    information = lab.run("a100", f"cat $(grep -l {uuid} /proc/driver/nvidia/gpus/*/information)").stdout
    assert re.search(rf"Device Minor:\s+{minor}\n", information)


@pytest.mark.parametrize("more", [{}, {"runtimeClassName": "nvidia"}])
def test_a_pod_that_asked_for_no_card_sees_none(site, lab, more):
    assert look(lab, env={"NVIDIA_VISIBLE_DEVICES": "all"}, **more) == ([], [])


def test_without_the_shim_that_pod_would_get_every_card(site, lab):
    shim = "/opt/gpufleet/bin/nvidia-container-runtime"
    lab.run("a100", f"mount --bind /usr/bin/nvidia-container-runtime {shim}")
    try:
        uuids, _ = look(lab, env={"NVIDIA_VISIBLE_DEVICES": "all"}, runtimeClassName="nvidia")
    finally:
        lab.run("a100", f"umount {shim}")
    assert len(uuids) == 4


def test_the_toolkit_is_as_its_package_left_it(site, lab):
    assert lab.run("a100", "dpkg --verify nvidia-container-toolkit-base").stdout == ""
    assert lab.run("a100", "ls -d /etc/docker /etc/cdi /var/run/cdi/nvidia.*", check=False).stdout == ""
    manifest = json.loads(lab.run("a100", "cat /var/lib/gpufleet/manifest.json").stdout)
    assert TOOLKIT_CONFIG not in manifest["paths"]
    assert lab.run("a100", "command -v nvidia-container-runtime").stdout == "/usr/bin/nvidia-container-runtime\n"


def test_after_a_reboot_the_node_and_its_gpu_deployment_come_back(site, lab):
    labels = {"app": "worker"}
    template = {"metadata": {"labels": labels}, "spec": pods.spec("nvidia-smi -L; exec sleep 9999", gpus=1, node="ws")}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "worker"},
        "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template},
    }

    def working():
        """Seen in the host itself, since the API tells of the last boot for a while."""
        running = lab.run("ws", "pgrep -cfx 'sleep 9999'", check=False).stdout.strip()
        node = json.loads(lab.kubectl("get", "node", "ws", "-o", "json").stdout)["status"]
        phases = lab.kubectl("get", "pods", "-l", "app=worker", "-o", "jsonpath={.items[*].status.phase}").stdout
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in node["conditions"])
        current = node["nodeInfo"]["bootID"] == lab.run("ws", "cat /proc/sys/kernel/random/boot_id").stdout.strip()
        cards = node["allocatable"]["nvidia.com/gpu"]
        return (running, ready, current, cards, phases) == ("2", True, True, "2", "Running Running")

    lab.kubectl("create", "-f", "-", input=json.dumps(deployment))
    try:
        wait_until(working, 120, "the Deployment to run")
        lab.reboot("ws")
        wait_until(working, 180, "the Deployment to run again")
    finally:
        lab.kubectl("delete", "deployment", "worker")
