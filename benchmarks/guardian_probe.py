"""Runs on a lab host that is both server and GPU node, and prints the guardian benchmark's samples as JSON.

The owner's program and the watch read one monotonic clock, so no SSH delay is in any sample.
"""

import http.client
import json
import os
import queue
import random
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json, KubeClient

from gpufleet.guardian.cluster.node import ALERT_SECONDS
from gpufleet.guardian.detect.processes import Proc, cpu_time

GPU, BARE = "nvidia.com/gpu", "example.com/bench"
UNIT = "gpufleet-guardian"
CARDS, RUNS, PROCESSES, DESCRIPTORS = 8, 200, 2000, 50
IDLE_SECONDS = 30
FLOOD_SECONDS, FLOOD_PROCESSES, FLOOD_OPENS = 10, 20, 50
SILENT = ("--own-node", "--own-node --no-context", "--own-node --no-context --map-and-close")
WRITE = re.compile(
    r'^apiserver_request_total\{.*resource="(?:nodes|events|pods)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\d+)$',
    re.M,
)


class Node:
    def __init__(self, name: str) -> None:
        self.api = KubeClient(Path("/etc/rancher/k3s/k3s.yaml"))
        self._address, _, self._tls, _ = self.api._transport._target  # type: ignore[union-attr]
        self.path = f"/api/v1/nodes/{name}"
        self.heartbeats: set[str] = set()
        self._changes: queue.SimpleQueue[tuple[float, Json]] = queue.SimpleQueue()
        self._latest: Json = {}
        stream = self._get(f"/api/v1/nodes?watch=1&resourceVersion=0&fieldSelector=metadata.name={name}")
        threading.Thread(target=self._watch, args=(stream,), daemon=True).start()

    def seen(self, resource: str, count: int) -> float:
        """When the watch showed that count."""
        when = time.monotonic()
        while self._latest.get(resource) != str(count):
            when, self._latest = self._changes.get(timeout=60)
        return when

    def forget(self) -> None:
        while not self._changes.empty():
            self._latest = self._changes.get()[1]

    def writes(self) -> int:
        counts = WRITE.findall(self._get("/metrics").read().decode())
        assert counts, "the API server shows no count of writes"
        return sum(map(int, counts)) - len(self.heartbeats)

    def _get(self, path: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPSConnection(*self._address, context=self._tls)
        connection.request("GET", path)
        return connection.getresponse()

    def _watch(self, stream: http.client.HTTPResponse) -> None:
        for line in stream:
            when, status = time.monotonic(), json.loads(line)["object"]["status"]
            self.heartbeats |= {item["lastHeartbeatTime"] for item in status["conditions"] if item["type"] == "Ready"}
            self._changes.put((when, status["allocatable"]))


@contextmanager
def crowd() -> Iterator[None]:
    files = [os.open("/etc/hostname", os.O_RDONLY) for _ in range(DESCRIPTORS)]
    script = f"trap 'kill 0' EXIT; for n in $(seq {PROCESSES}); do busybox sleep 900 & done; echo up; read end"
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", script], pass_fds=files, start_new_session=True, **pipes) as shell:
        assert shell.stdout and shell.stdout.readline()
        yield


def withdrawal(node: Node, options: str) -> float:
    """Seconds from the program's open to the lower count."""
    node.forget()
    node.seen(GPU, CARDS)
    with subprocess.Popen(["lab-program", *options.split(), "1"], stdout=subprocess.PIPE) as program:
        try:
            seen = node.seen(GPU, CARDS - 1)
            assert program.stdout
            opened = float(program.stdout.readline().split()[1])
        finally:
            program.kill()
    assert seen > opened, "the count fell before the open"
    node.seen(GPU, CARDS)
    return seen - opened


def bare_patch(node: Node, count: int) -> float:
    start = time.monotonic()
    node.api.request(
        "PATCH", f"{node.path}/status", {"status": {part: {BARE: str(count)} for part in ("capacity", "allocatable")}}
    )
    return node.seen(BARE, count) - start


def after_a_pause(seconds: float, sample: Callable[..., float], *arguments: object) -> float:
    """Of random length, so that no sample keeps step with one of the guardian's timers."""
    time.sleep(random.uniform(0.5, 1.5) * seconds)
    return sample(*arguments)


def guardians() -> list[int]:
    found = [pid for pid in Proc().pids() if UNIT in _read(pid, "cgroup")]
    assert len(found) >= 2, "the guardian and its NVML child must both be there"
    return found


def memory() -> float:
    return sum(int(_read(pid, "statm").split()[1]) for pid in guardians()) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu() -> float:
    """Children that have ended count too."""
    reaped = sum(int(ticks) for pid in guardians() for ticks in _read(pid, "stat").rpartition(") ")[2].split()[13:15])
    return sum(cpu_time(pid) or 0 for pid in guardians()) / 1e9 + reaped / os.sysconf("SC_CLK_TCK")


def flood() -> float:
    """Opens a second, by ever new processes. Every other one is a monitor."""
    start, count = time.monotonic(), FLOOD_SECONDS * FLOOD_PROCESSES
    children = []
    for number in range(count):
        if not (child := os.fork()):
            Path("/proc/self/comm").write_text(("nvidia-smi", "train")[number % 2])
            for turn in range(FLOOD_OPENS):
                os.close(os.open(f"/dev/nvidia{turn % 2}", os.O_RDWR))
                time.sleep(0.002)  # Without a pause, the kernel would merge the events.
            os._exit(0)
        children.append(child)
        time.sleep(max(0, start + number / FLOOD_PROCESSES - time.monotonic()))
    for child in children:
        os.waitpid(child, 0)
    return count * FLOOD_OPENS / (time.monotonic() - start)


def idle(node: Node) -> Json:
    time.sleep(ALERT_SECONDS + 3)
    writes = node.writes()
    before, start = cpu(), time.monotonic()
    time.sleep(IDLE_SECONDS)
    used = {"cpu": cpu() - before, "seconds": time.monotonic() - start, "memory": memory()}
    return {**used, "writes": node.writes() - writes, "cards": CARDS, "processes": len(Proc().pids())}


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def main(name: str) -> None:
    node = Node(name)
    samples: Json = {"ours": [], "bare": []}
    with crowd():
        subprocess.run(
            ["gpufleet", "node", "config", "--reset", "--quiet", "0s"], check=True, stdout=subprocess.DEVNULL
        )
        subprocess.run(["systemctl", "restart", UNIT], check=True)
        samples["idle"] = idle(node)
        for run in range(RUNS):
            samples["ours"].append(after_a_pause(0.04, withdrawal, node, "--no-context") * 1000)
            samples["bare"].append(after_a_pause(0.04, bare_patch, node, run + 1) * 1000)
        samples["silent"] = [after_a_pause(0.3, withdrawal, node, options) for options in SILENT * 2]
        flood()
        before = memory()
        samples["flood"] = {"rate": flood(), "growth": memory() - before}
    print(json.dumps(samples))


if __name__ == "__main__":
    main(sys.argv[1])
