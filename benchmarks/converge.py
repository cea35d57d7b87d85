"""What `site` costs on a server and nine GPU nodes: the first time, and when nothing needs changing."""

import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence

from benchmarks import activity
from benchmarks.figures import Figure, ratio
from lab.control import Lab
from lab.playbook import PROGRAM, counting_calls, run_playbook
from lab.system import LabError, say

NAMES = ("bhub", *(f"b{number}" for number in range(1, 10)))
HOSTS = (f"{NAMES[0]}=server", *(f"{name}=a100" for name in NAMES[1:]))
# With these, every role has work to check, but gpu_operator, which would replace the guardian.
EVERY_ROLE = {
    "gpufleet_kubevirt": True,
    "gpufleet_lent": "{{ 'gpufleet_nodes' in group_names }}",
    "gpu_sharing_default_time_slicing": 2,
}
RUNS = 3


def measure(lab: Lab) -> Iterator[Figure]:
    def site(names: Sequence[str] = NAMES, env: dict[str, str] | None = None, may_change: bool = False) -> float:
        start = time.perf_counter()
        run = run_playbook("site", lab.inventory(names), env=env, extra_vars=EVERY_ROLE)
        if run.code or (not may_change and any(counts["changed"] for counts in run.recap.values())):
            raise LabError(f"The run failed, or changed something:\n{run.output}")
        return time.perf_counter() - start

    def ping() -> None:
        argv = [str(PROGRAM.with_name("ansible")), "-i", str(lab.inventory(NAMES)), "all", "-m", "ping"]
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    say("provisioning the hosts")
    with activity.sampled() as seconds:
        total = site(may_change=True)
    print(f"first run: {total:.0f} s ({', '.join(f'{name} {spent:.0f} s' for name, spent in seconds.items())})")
    with counting_calls(lab) as (env, calls):
        site(env=env)
    most = max(calls[name] for name in NAMES[1:])
    yield Figure("remote calls for a GPU node", most, 20, baseline=f"SSH commands; the server had {calls[NAMES[0]]}")

    times: list[float] = []
    yield ratio("second site run, to one ping of the same hosts", lambda: times.append(site()), ping, 15, RUNS)
    many = statistics.median(times[1:]) / len(NAMES)
    few = statistics.median(site(NAMES[:2]) for _ in range(RUNS)) / 2
    yield Figure("time for each host, 10 hosts to 2", many / few, 1, "x", f"{many:.2f} s against {few:.2f} s")
