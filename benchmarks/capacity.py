"""The capacity command, pages and hub with 5,000 nodes, 40,000 cards and 100,000 pods in a real API server.

No kubelet runs, so the pods are bound and stay Pending. The same is measured at 500 nodes first, to see the growth.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import urlencode

from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from playwright.sync_api import sync_playwright

from benchmarks import capacity_fleet as fleet
from benchmarks.capacity_fleet import CARDS, GPU_PODS
from benchmarks.figures import Figure, with_bytecode
from lab import prerequisites
from lab.control import Lab
from lab.control_plane import API, ControlPlane
from lab.plane_hub import PlaneHub
from lab.playbook import PROGRAM
from lab.system import LabError, say, wait_until

HOSTS = ()
SMALL, LARGE = 500, 5000
RUNS, PAGE_RUNS, CHANGES = 7, 21, 7
PATIENCE = 600
# A child's peak memory starts at its parent's, so a small process has to be the parent.
_GAUGE = """import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)"""
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_QUIET += ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# The promise is kept when the row shows the status, and the browser has drawn it.
_AWAIT_STATUS = """([name, status]) => {
  window.shown = new Promise((done, fail) => {
    const rows = () => [...document.querySelectorAll("tr")].map((row) => row.textContent);
    const there = () => rows().some((text) => text.includes(name) && text.includes(status));
    if (there()) fail(new Error("It showed that before the change."));
    setTimeout(() => fail(new Error("The page never showed the change.")), 60000);
    const changes = { subtree: true, childList: true, characterData: true };
    new MutationObserver(() => there() && requestAnimationFrame(() => done())).observe(document.body, changes);
  });
}"""


class Costs(NamedTuple):
    """In seconds and megabytes."""

    kubectl: float
    command: float
    command_memory: float
    page: float
    change: float
    hub_memory: float


def measure(lab: Lab | None = None, sizes: tuple[int, int] = (SMALL, LARGE)) -> Iterator[Figure]:
    prerequisites.require_root()
    options = {API: {"disable-admission-plugins": "ServiceAccount,TaintNodesByCondition"}}
    with tempfile.TemporaryDirectory() as folder:
        with ControlPlane(Path(folder), controllers=("serviceaccount-token",), options=options) as plane:
            rest, hub, costs = KubeClient(plane.kubeconfig, PATIENCE), PlaneHub(plane), []
            for first, size in zip((0, sizes[0]), sizes, strict=True):
                say(f"filling the cluster to {size} nodes")
                fleet.fill(plane, rest, hub, range(first, size))
                say(f"measuring at {size} nodes")
                costs.append(_costs(plane, rest, hub, size))
        yield from _figures(sizes, *costs)


def _figures(sizes: tuple[int, int], small: Costs, large: Costs) -> Iterator[Figure]:
    def against_kubectl(name: str, seconds: float, at_most: float) -> Figure:
        baseline = f"a median of {seconds:.3f} s against {large.kubectl:.1f} s at {sizes[1]} nodes"
        return Figure(f"{name}, to kubectl get nodes,pods -A -o json", seconds / large.kubectl, at_most, "x", baseline)

    yield against_kubectl("gpufleet capacity", large.command, 1 / 2)
    yield against_kubectl("the capacity page", large.page, 1 / 50)
    yield Figure("a change shows in an open page", large.change, 1, " s", f"the slowest of {CHANGES}, in Chromium")
    yield Figure("the hub's peak memory", large.hub_memory, 300, " MB")
    for name, before, after, unit in (
        ("the command's time", small.command, large.command, "s"),
        ("the command's memory", small.command_memory, large.command_memory, "MB"),
        ("a page's time", small.page, large.page, "s"),
        ("the hub's memory", small.hub_memory, large.hub_memory, "MB"),
    ):
        baseline = f"{before:.3g} {unit} at {sizes[0]} nodes and {after:.3g} {unit} at {sizes[1]}"
        yield Figure(f"growth of {name}", after / before, sizes[1] / sizes[0], "x", baseline)


def _costs(plane: ControlPlane, rest: KubeClient, hub: PlaneHub, size: int) -> Costs:
    ours = [str(PROGRAM.with_name("gpufleet")), "capacity", "-o", "json", f"--kubeconfig={plane.kubeconfig}"]
    theirs = [*plane.kubectl_command(), "get", "nodes,pods", "-A", "-o", "json"]
    expected = {"total": size * CARDS, "in_use": size * GPU_PODS, "available": size * (CARDS - GPU_PODS)}

    def checked() -> tuple[float, float]:
        with tempfile.TemporaryFile() as output:
            cost = _run(ours, plane.folder, output)
            output.seek(0)
            if not json.load(output)["resources"][0].items() >= expected.items():
                raise LabError(f"`gpufleet capacity` did not find {expected}.")
        return cost

    # kubectl takes minutes and gigabytes, so it runs once, and leaves the cold start to our first run.
    first, (kubectl, _) = checked(), _run(theirs, plane.folder)
    runs = [first, *(checked() for _ in range(RUNS - 1))]
    command, memory = (statistics.median(values) for values in zip(*runs, strict=True))
    with hub:
        wait_until(lambda: hub.get("/api/v1/clusters").json()[0]["nodes"] == size, PATIENCE, "the hub's cache")
        page, change = _page_seconds(rest, hub, size), _change_seconds(rest, hub)
        return Costs(kubectl, command, memory, page, change, hub.peak_megabytes())


def _run(argv: Sequence[str], scratch: Path, output: IO[bytes] | int = subprocess.DEVNULL) -> tuple[float, float]:
    """Its seconds and its peak megabytes."""
    env = with_bytecode(scratch)
    done = subprocess.run([sys.executable, "-S", "-c", _GAUGE, *argv], env=env, stdout=output, stderr=subprocess.PIPE)
    if done.returncode:
        raise LabError(f"`{' '.join(argv)}` failed:\n{done.stderr.decode(errors='replace')}")
    seconds, kibibytes = map(float, done.stderr.split()[-2:])
    say(f"{Path(argv[0]).name} took {seconds:.1f} s and {kibibytes * 1024 / 1e6:.0f} MB")
    return seconds, kibibytes * 1024 / 1e6


def _cordon(rest: KubeClient, number: int, on: bool) -> None:
    rest.request("PATCH", f"/api/v1/nodes/{fleet.name(number)}", {"spec": {"unschedulable": on}})


def _page_seconds(rest: KubeClient, hub: PlaneHub, size: int) -> float:
    """Searched and sorted, and each time after a change, so that no earlier result can serve."""
    with closing(hub.connection()) as connection:
        form = {"Content-Type": "application/x-www-form-urlencoded", "Origin": f"https://{hub.address}"}
        connection.request("POST", "/sign-in", urlencode({"key": hub.admin_key}), form)
        signed_in = connection.getresponse()
        signed_in.read()
        headers = {"Cookie": signed_in.headers.get("Set-Cookie", "").partition(";")[0], "Accept": "text/html"}

        def fetch() -> None:
            connection.request("GET", "/capacity?search=a100&sort=-available&page=2", headers=headers)
            response = connection.getresponse()
            if response.read().count(b"gpu-") < 10 or response.status != 200:
                raise LabError(f"The capacity page answered {response.status}, without a page of nodes.")

        times = []
        for run in range(PAGE_RUNS + 1):
            _cordon(rest, size - 1, run % 2 == 0)
            times.append(_seconds(fetch))
    return statistics.median(times[1:])


def _change_seconds(rest: KubeClient, hub: PlaneHub) -> float:
    """From before the write to the API server. Each change follows the last at once, which is the slow case."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=prerequisites.browser(), args=_QUIET)
        page = browser.new_page(ignore_https_errors=True)
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"https://{hub.address}/sign-in")
        page.fill("[name=key]", hub.admin_key)
        page.press("[name=key]", "Enter")
        page.wait_for_url("**/capacity*")
        times = []
        for number in range(CHANGES):
            page.evaluate(_AWAIT_STATUS, [fleet.name(number), "Maintenance"])
            start = time.perf_counter()
            _cordon(rest, number, True)
            page.evaluate("window.shown")
            times.append(time.perf_counter() - start)
        browser.close()
    for number in range(CHANGES):
        _cordon(rest, number, False)
    return max(times)


def _seconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
