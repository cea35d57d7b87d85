"""What a `site` run costs when nothing needs changing."""

import subprocess
from collections.abc import Iterator

from benchmarks.figures import Figure, ratio
from lab.control import Lab
from lab.playbook import PROGRAM, counting_calls, run_playbook
from lab.system import LabError, say

HOSTS = ("hub", "ws", "a100")


def measure(lab: Lab) -> Iterator[Figure]:
    inventory = lab.inventory(HOSTS)

    def site(env: dict[str, str] | None = None, may_change: bool = False) -> None:
        run = run_playbook("site", inventory, env=env)
        if run.code or (not may_change and any(counts["changed"] for counts in run.recap.values())):
            raise LabError(f"The run failed, or changed something:\n{run.output}")

    def ping() -> None:
        argv = [str(PROGRAM.with_name("ansible")), "-i", str(inventory), "all", "-m", "ping"]
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    say("provisioning the hosts")
    site(may_change=True)
    with counting_calls(lab) as (env, calls):
        site(env)
    counts = ", ".join(f"{name} {calls[name]}" for name in HOSTS)
    yield Figure("remote calls for a GPU node", max(calls["ws"], calls["a100"]), 25, baseline=f"SSH commands: {counts}")
    yield ratio("second site run, to one ping of the same hosts", site, ping, 15, runs=5)
