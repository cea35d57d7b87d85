"""A seeded run of work, changes and faults on a server and two workstations. It goes on where the last part stopped."""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from lab import paths
from lab.control import Lab
from lab.network import GATEWAY
from lab.vms.serving import serve
from tests.soak.fleet import HUB, MACHINES, POOLS, SHAPES, Fleet
from tests.soak.members import KEEPER
from tools.slow_tier import tree


def install(fleet, seed, image):
    fleet.play("site")
    addresses = {}
    for name in MACHINES:
        addresses |= fleet.settle_in(name)
    for pool, quota in zip(POOLS, (3, 2), strict=True):
        fleet.lab.run(HUB, f"gpufleet pool set {pool} --quota gpu={quota} --open {GATEWAY} --allow borrowing")
    pools = " ".join(f"--pool {pool}" for pool in POOLS)
    key = json.loads(fleet.lab.run(HUB, f"gpufleet user add {KEEPER} {pools} -o json").stdout)["key"]
    public = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    fleet.state |= {
        "seed": seed,
        "tree": tree(paths.CHECKOUT),
        "step": 0,
        "checked": None,
        "drawn": 0,
        "owed": [],
        "found": {},
        "addresses": addresses,
        "guest": {"image": image.url, "image_sha256": image.sha256, "ssh_keys": [public]},
        "people": {KEEPER: {"key": key, "pools": POOLS}},
    }
    fleet.save()


def report(fleet, steps):
    state = fleet.state
    print(f"\nSeed {state['seed']}, on the tree {state['tree']}, after {state['step']} of {steps} steps:")
    print("".join(f"{count:6} {what}\n" for what, count in sorted(fleet.counts.items())))
    for fault, step in state["found"].items():
        print(f"Found at step {step}: {fault}")
    if state["found"]:
        print(f"Journals and objects are in {fleet.gather('last').parent}.")
    elif state["checked"] == state["step"]:
        print(f"All checks have passed after {state['step']} steps.")
    else:
        print("Each step's checks have passed. Those of the end have not run.")
    return 1 if state["found"] else 0 if state["checked"] == state["step"] >= steps else 3


def main():
    parser = argparse.ArgumentParser("scripts/test --soak", description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="of all parts together")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop this part after so many")
    parser.add_argument("--check", action="store_true", help="make the end's checks after this part too")
    parser.add_argument("--seed", type=int, help="for a new run; by default 1")
    parser.add_argument("--anew", action="store_true", help="remove the last run's lab first")
    parser.add_argument("--lab", type=Path, default=Path("/var/tmp/gpufleet-soak"), help="its folder")
    given = parser.parse_args()
    lab = Lab(given.lab)
    os.environ["GPUFLEET_LAB_DIR"] = str(lab.directory)
    state = Fleet(lab.directory).state
    if given.anew:
        lab.down()
    elif "seed" in state and (state["tree"] != tree(paths.CHECKOUT) or given.seed not in (None, state["seed"])):
        parser.error(f"The run in {lab.directory} has other code or another seed. --anew removes it.")
    lab.up(SHAPES)
    image = serve(lab, "tiny")
    if "seed" not in (fleet := Fleet(lab.directory)).state:
        install(fleet, 1 if given.seed is None else given.seed, image)
    part = [sys.executable, "-m", "tests.soak.walk", lab.directory, given.steps, given.minutes, given.check]
    # In a session of its own, so that Ctrl-C does not end its commands.
    with subprocess.Popen([paths.CHECKOUT / "scripts/lab", "exec", *map(str, part)], start_new_session=True) as walk:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: walk.send_signal(signal.SIGINT))
    code = 1 if walk.returncode else report(Fleet(lab.directory), given.steps)
    if code:
        print(f"The lab stays for the next part. `GPUFLEET_LAB_DIR={lab.directory} scripts/lab down` removes it.")
    else:
        lab.down()
    return code


if __name__ == "__main__":
    sys.exit(main())
