"""What `node pause`, `resume` and `status` cost beside the matching kubectl call, by kubeconfig and by login."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial

from ansible_collections.gpufleet.core.plugins.module_utils.nodes.holds import ADMIN, PREFIX

from benchmarks.figures import Figure, Step, ratio
from lab.control import Lab
from lab.playbook import PROGRAM, run_playbook
from lab.system import LabError, say

HOSTS = HUB, NODE = ("hub", "a100")
AT_MOST, RUNS = 5, 15


def measure(lab: Lab) -> Iterator[Figure]:
    say("provisioning the hosts")
    provisioned = run_playbook("site", lab.inventory(HOSTS))
    if provisioned.code:
        raise LabError(f"The run failed:\n{provisioned.output}")
    with tempfile.TemporaryDirectory() as scratch:
        yield from _compare(lab, scratch)


def _compare(lab: Lab, scratch: str) -> Iterator[Figure]:
    # Both programs run on this machine, in the lab's network. The warm-up run compiles bytecode, as an install does.
    *enter, kubectl = lab.kubectl_command(HUB)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {"XDG_CONFIG_HOME": scratch, "PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
    gpufleet = str(PROGRAM.with_name("gpufleet"))

    def run(argv: Sequence[str], says: str = "") -> None:
        done = subprocess.run([*enter, *argv], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode or says not in done.stdout + done.stderr:
            raise LabError(f"`{' '.join(argv)}` did not do its work:\n{done.stdout}{done.stderr}")

    def arrange(cordoned: bool = False, held: bool = False) -> None:
        annotations = {PREFIX + ADMIN: "{}" if held else None}
        state = {"metadata": {"annotations": annotations}, "spec": {"unschedulable": cordoned}}
        run([kubectl, "patch", "node", NODE, "-p", json.dumps(state)])

    run([gpufleet, "login", lab.host(HUB).address, "--key-file", str(lab.directory / f"{HUB}.admin-key")])
    routes = {"a kubeconfig": ["--kubeconfig", str(lab.host(HUB).folder / "kubeconfig")], "a login": []}
    # Each run must make its change, so the Node is put back before each, outside the timing.
    cases: list[tuple[str, str, str, str, Sequence[Step]]] = [
        ("pause", "Placed", "cordon", f"{NODE} cordoned", (arrange, arrange)),
        ("resume", "Lifted", "uncordon", f"{NODE} uncordoned", (partial(arrange, True, True), partial(arrange, True))),
        ("status", "is online", "get node", " Ready ", (arrange, arrange)),
    ]
    try:
        for route, options in routes.items():
            for command, we_say, verb, it_says, before in cases:
                ours = partial(run, [gpufleet, "node", command, NODE, *options], we_say)
                theirs = partial(run, [kubectl, *verb.split(), NODE], it_says)
                yield ratio(f"node {command} with {route}, to kubectl {verb}", ours, theirs, AT_MOST, RUNS, before)
    finally:
        arrange()
