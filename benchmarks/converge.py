"""What `site` costs on a server and nine GPU nodes: the first time, and when nothing needs changing."""

import itertools
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from benchmarks import activity
from benchmarks.figures import Figure, ratio
from lab import released
from lab.control import Lab
from lab.playbook import PROGRAM, Run, counting_calls, run_playbook
from lab.system import LabError, say

NAMES = ("bhub", *(f"b{number}" for number in range(1, 10)))
HOSTS = (f"{NAMES[0]}=server", *(f"{name}=a100" for name in NAMES[1:]))
# With these, every role has work to check, but gpu_operator, which would replace the guardian.
EVERY_ROLE = {
    "gpufleet_kubevirt": True,
    "gpufleet_lent": "{{ 'gpufleet_nodes' in group_names }}",
    "gpu_sharing_default_time_slicing": 2,
}
# Sharing refuses a node that two hosts name.
_SLICED_ONCE = {"gpu_sharing_gpu_node": "{{ inventory_hostname is match('b[0-9]') }}"}
RUNS, MANY = 3, 100


def measure(lab: Lab) -> Iterator[Figure]:
    yield first_install(lab)
    yield from no_change(lab)


def first_install(lab: Lab) -> Figure:
    inventory = lab.inventory(NAMES)
    with tempfile.TemporaryDirectory() as folder:
        release = released.Release(lab, Path(folder))
        release.publish_wheels()
        theirs = _timed(released.COMMIT, lambda: release.play("site", inventory, extra_vars=EVERY_ROLE))
    lab.down(NAMES)
    lab.up(HOSTS)
    ours = _timed("this checkout", lambda: run_playbook("site", inventory, extra_vars=EVERY_ROLE))
    name = f"first install, to that of {released.COMMIT}"
    return Figure(name, ours / theirs, 0.75, "x", f"{ours:.0f} s against {theirs:.0f} s")


def no_change(lab: Lab) -> Iterator[Figure]:
    inventory = lab.inventory(NAMES)

    def unchanged(hosts: Path = inventory, env: dict[str, str] | None = None) -> None:
        run = run_playbook("site", hosts, env=env, extra_vars={**EVERY_ROLE, **_SLICED_ONCE})
        if run.code or any(counts["changed"] for counts in run.recap.values()):
            raise LabError(f"The run failed, or changed something:\n{run.output}")

    def ping() -> None:
        argv = [str(PROGRAM.with_name("ansible")), "-i", str(inventory), "all", "-m", "ping"]
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    with counting_calls(lab) as (env, calls):
        unchanged(env=env)
    most = max(calls[name] for name in NAMES[1:])
    yield Figure("remote calls for a GPU node", most, 3, baseline=f"SSH commands; the server had {calls[NAMES[0]]}")
    yield ratio("second site run, to one ping of the same hosts", unchanged, ping, 4, RUNS)

    few = statistics.median(_cpu_seconds(unchanged) for _ in range(RUNS)) / len(NAMES)
    many = _cpu_seconds(lambda: unchanged(_with_light_hosts(inventory))) / MANY
    name = f"the controller's CPU time for each host, {MANY} hosts to {len(NAMES)}"
    yield Figure(name, many / few, 1.2, "x", f"{many:.2f} s against {few:.2f} s")


def _timed(code: str, play: Callable[[], Run]) -> float:
    say(f"installing with {code}")
    start = time.perf_counter()
    with activity.sampled() as seconds:
        run = play()
    total = time.perf_counter() - start
    if run.code:
        raise LabError(f"The first install with {code} failed:\n{run.output}")
    print(f"{code}: {total:.0f} s ({', '.join(f'{name} {spent:.0f} s' for name, spent in seconds.items())})")
    return total


def _cpu_seconds(play: Callable[[], None]) -> float:
    """Of ansible-playbook, its workers and their SSH clients. The hosts are no children of this process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    play()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _with_light_hosts(inventory: Path) -> Path:
    """Further names for the same nodes. Each is surveyed as a machine is."""
    document = yaml.safe_load(inventory.read_text())
    nodes = document["gpufleet_nodes"]["hosts"]
    for number, variables in zip(range(len(NAMES), MANY), itertools.cycle(list(nodes.values()))):
        nodes[f"light{number}"] = dict(variables)
    larger = inventory.with_name("light.yml")
    larger.write_text(yaml.safe_dump(document, sort_keys=False))
    return larger
