"""How soon the scheduler hears of the owner's use, and what the guardian costs. `guardian_probe` takes the samples."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.figures import Figure
from lab.control import Lab
from lab.playbook import run_playbook
from lab.system import LabError, say

HOST = "g2"
HOSTS = (f"{HOST}=hgx",)
PROBE = Path(__file__).with_name("guardian_probe.py")
# A second, of the 20 and the 1 that the probe starts.
LEAST_STARTS, LEAST_POLLS = 18, 0.9


def measure(lab: Lab) -> Iterator[Figure]:
    say("provisioning one host with 8 cards, as both server and node")
    provision(lab, HOST)
    say("measuring beside 2,000 other processes, which takes about four minutes")
    samples = lab.run(HOST, f"/opt/gpufleet/venv/bin/python -I - {HOST}", input=PROBE.read_text(), timeout=900)
    yield from figures(json.loads(samples.stdout))


def provision(lab: Lab, host: str) -> None:
    """As both server and node."""
    groups = yaml.safe_load(lab.inventory([host]).read_text())
    groups["gpufleet_servers"]["hosts"] = {host: None}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "hosts.yml").write_text(yaml.safe_dump(groups))
        run = run_playbook("site", Path(folder, "hosts.yml"))
    if run.code:
        raise LabError(f"The run failed:\n{run.output}")


def figures(samples: dict[str, Any]) -> Iterator[Figure]:
    ours, bare, silent, flood = (samples[name] for name in ("ours", "bare", "silent", "flood"))
    quiet, busy = samples["quiet"], samples["busy"]
    others, monitor = (busy["ended"].get(kind, 0) / busy["seconds"] for kind in ("others", "monitor"))
    if others < LEAST_STARTS or monitor < LEAST_POLLS:
        raise LabError(f"The host was not busy: {others:.1f} processes and {monitor:.1f} nvidia-smi ended a second.")
    setting = (
        f"{_share(quiet):.3g}% while they all sleep; {busy['cards']} cards and {busy['processes']} processes for "
        f"{busy['seconds']:.0f} s, {others:.1f} others and {monitor:.1f} nvidia-smi a second, load {busy['load']:.1f}"
    )
    yield Figure("idle CPU on the busy host, children included", _share(busy), 0.25, "% of a core", setting)
    sets = f"the sum of their resident sets; a Python that has done nothing has {samples['python']:.1f} MB"
    yield Figure("idle memory on the busy host, children included", busy["memory"], 60, " MB", sets)
    counted = "the API server's count, less kubelet's heartbeats"
    yield Figure("idle API writes", quiet["writes"] + busy["writes"], 0, baseline=counted)
    spread = f"median {statistics.median(ours):.1f} ms, slowest {max(ours):.1f} ms, {len(ours)} runs"
    yield Figure("owner's open() to the lower allocatable in a watch, p95", _p95(ours), 100, " ms", spread)
    spread = f"a bare patch: p95 {_p95(bare):.1f} ms, median {statistics.median(bare):.1f} ms"
    yield Figure("the same, to a bare status patch seen by that watch", _p95(ours) / _p95(bare), 1.5, "x", spread)
    yield Figure("use that raises no event, slowest", max(silent), 5, " s", f"{len(silent)} runs")
    rate = f"{flood['rate']:.0f} opens a second; 100 is taken for a busy node"
    yield Figure("the flood's shortfall from 1,000 opens a second", max(0, 100 - flood["rate"] / 10), 10, "%")
    yield Figure("memory growth under a flood of opens", flood["growth"], 1, " MB", rate)


def _share(idle: dict[str, Any]) -> float:
    return float(idle["cpu"] / idle["seconds"] * 100)


def _p95(times: list[float]) -> float:
    return statistics.quantiles(times, n=20)[-1]
