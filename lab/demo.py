"""scripts/demo: from nothing to a pod on a card."""

import json
import subprocess
import sys
from urllib.parse import urlsplit

from lab import doorway, paths, pods
from lab.control import Lab
from lab.playbook import PROGRAM
from lab.system import LabError

POD = "gpu-pod"
CLOSING = f"""
The hosts, Kubernetes and the pod are real. The cards and the k3s binary are stand-ins.

Look around:
  sudo scripts/lab kubectl get nodes -L nvidia.com/gpu.product,nvidia.com/gpu.count
  sudo scripts/lab kubectl logs {POD}
  sudo scripts/lab ssh ws gpufleet node inspect

Tear down:
  sudo scripts/lab down"""


def step(text: str) -> None:
    print(f"\n==> {text}", flush=True)


def way_in(lab: Lab, hub: str) -> str:
    address = doorway.start(lab, hub)
    link = urlsplit(json.loads(lab.run(hub, "gpufleet open -o json").stdout)["url"])
    return f"""
See the fleet in a browser on this machine. It will warn of the hub's certificate, which is the lab's own.
  {address}
This link signs you in, once and within five minutes:
  {address}{link.path}?{link.query}
Later, sign in with the key that this prints:
  sudo cat {lab.directory / f"{hub}.admin-key"}"""


def demo() -> None:
    lab = Lab()
    step("Booting three hosts: a server, a workstation with two RTX 4090s, and a box with four A100s")
    lab.up()
    command = ["-i", "inventories/lab", "gpufleet.core.site"]
    step(f"ansible-playbook {' '.join(command)}")
    quiet = ("env", "ANSIBLE_DISPLAY_SKIPPED_HOSTS=false", "ANSIBLE_DISPLAY_OK_HOSTS=false")
    if subprocess.run([*quiet, PROGRAM, *command], cwd=paths.CHECKOUT, stdin=subprocess.DEVNULL).returncode:
        raise LabError("The playbook failed. The lab is still up: run the demo again, or `sudo scripts/lab down`.")
    step("Running a pod that asks for one nvidia.com/gpu")
    printed = pods.run(lab, POD, pods.spec("nvidia-smi -L", gpus=1), keep=True)
    node = lab.kubectl("get", "pod", POD, "-o", "jsonpath={.spec.nodeName}").stdout
    print(f"It ran on {node}, and `nvidia-smi -L` in it printed:\n\n  {printed.strip()}")
    if printed.count("UUID: GPU-") != 1:
        raise LabError("The pod should have seen exactly one card.")
    print(CLOSING)
    print(way_in(lab, "hub"))


if __name__ == "__main__":
    try:
        demo()
    except LabError as error:
        sys.exit(str(error))
