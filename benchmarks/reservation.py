"""How much later a claimant starts when it must evict a borrower. `reservation_probe` takes the samples."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.guardian import provision
from lab.control import Lab
from lab.system import say

HOST = "g3"
HOSTS = (f"{HOST}=trio",)
PROBE = Path(__file__).with_name("reservation_probe.py")


def measure(lab: Lab) -> Iterator[Figure]:
    say("provisioning one host with 3 cards, as both server and node")
    provision(lab, HOST)
    lab.run(HOST, f"gpufleet reservation set Bench --gpu {HOST}:0 --namespace default")
    say("starting pods, which takes about two minutes")
    samples = lab.run(HOST, f"/opt/gpufleet/venv/bin/python -I - {HOST}", input=PROBE.read_text(), timeout=900)
    yield from figures(json.loads(samples.stdout))


def figures(samples: dict[str, list[float]]) -> Iterator[Figure]:
    free, evicting = (statistics.median(samples[name]) for name in ("free", "evicting"))
    spread = (
        f"{evicting:.2f} s against {free:.2f} s from creation to the first instruction, {len(samples['free'])} runs"
    )
    yield Figure("a claimant that evicts, after a pod on a free card, medians", evicting - free, 2, " s", spread)
    note = "the borrower exits at once on SIGTERM, and that time is included"
    yield Figure("the same for the slowest claimant", max(samples["evicting"]) - free, 2, " s", note)
