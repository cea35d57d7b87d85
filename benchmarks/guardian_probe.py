"""Runs on a lab host that is both server and GPU node, and prints the guardian benchmark's samples as JSON.

The owner's program and the watch read one monotonic clock, so no SSH delay is in any sample.
"""

import http.client
import itertools
import json
import os
import queue
import random
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json, KubeClient

from gpufleet.guardian.cluster.node import ALERT_SECONDS
from gpufleet.guardian.detect.processes import Proc, cpu_time

GPU, BARE = "nvidia.com/gpu", "example.com/bench"
UNIT = "gpufleet-guardian"
CARDS, RUNS, PROCESSES, DESCRIPTORS = 8, 200, 2000, 50
# Of those processes, so many wake every second. Of those that start each second, one stays for a while.
RESTLESS, STARTS, BRIEF_SECONDS, STAY_SECONDS = 100, 20, 0.05, 10
# Each of the guardian's 30-second timers falls in it equally often.
QUIET_SECONDS, BUSY_SECONDS = 30, 60
# Until as many end as start, and the restless ones, which start all at once, are no longer new to the guardian.
SETTLE_SECONDS = 18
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
def running(script: str) -> Iterator[None]:
    """Until the block ends. Every process that it starts has many files open, as a desktop's do."""
    files = [os.open("/etc/hostname", os.O_RDONLY) for _ in range(DESCRIPTORS)]
    argv = ["bash", "-c", f"trap 'kill 0' EXIT; {script}\necho up; read end"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, pass_fds=files, start_new_session=True, **pipes) as shell:
        assert shell.stdout and shell.stdout.readline()
        yield


def sleepers() -> AbstractContextManager[None]:
    return running(f"for n in $(seq {PROCESSES - RESTLESS}); do busybox sleep 900 & done")


@contextmanager
def bustle() -> Iterator[Counter[str]]:
    """Processes that wake, others that come and go, and `watch -n 1 nvidia-smi`. It counts what has ended well."""
    ended: Counter[str] = Counter()
    over = threading.Event()
    files = [os.open("/etc/hostname", os.O_RDONLY) for _ in range(DESCRIPTORS)]
    second = [("monitor", ["nvidia-smi"]), ("others", ["busybox", "sleep", str(STAY_SECONDS)])]
    second += [("others", ["busybox", "sleep", str(BRIEF_SECONDS)])] * (STARTS - 1)

    def start() -> None:
        children: dict[subprocess.Popen[bytes], str] = {}
        due = time.monotonic()
        for kind, argv in itertools.cycle(second):
            due += 1 / len(second)
            if over.wait(due - time.monotonic()):
                break
            children[subprocess.Popen(argv, pass_fds=files, stdout=subprocess.DEVNULL)] = kind
            for child in [child for child in children if child.poll() is not None]:
                ended[children.pop(child)] += child.returncode == 0
        for child in children:
            child.kill()
            child.wait()

    # A pipe that is open at both ends stays silent, so `read` sleeps without starting a process.
    wake = f"exec 3<> <(:); for n in $(seq {RESTLESS}); do while :; do read -u 3 -t 1; done & done"
    with running(wake), ThreadPoolExecutor(1) as pool:
        starting = pool.submit(start)
        try:
            yield ended
        finally:
            over.set()
            starting.result()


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


def idle(node: Node, seconds: float, ended: Counter[str]) -> Json:
    writes, so_far = node.writes(), ended.copy()
    before, start = cpu(), time.monotonic()
    time.sleep(seconds)
    used = {"cpu": cpu() - before, "seconds": time.monotonic() - start, "memory": memory()}
    setting = {"cards": CARDS, "processes": len(Proc().pids()), "ended": ended - so_far, "load": os.getloadavg()[0]}
    return {**used, **setting, "writes": node.writes() - writes}


def bare_python() -> float:
    """The resident set of an interpreter that has done nothing."""
    code = "print(open('/proc/self/statm').read().split()[1])"
    return int(subprocess.check_output([sys.executable, "-I", "-c", code])) * os.sysconf("SC_PAGE_SIZE") / 1e6


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def main(name: str) -> None:
    node = Node(name)
    samples: Json = {"ours": [], "bare": [], "python": bare_python()}
    with sleepers():
        subprocess.run(
            ["gpufleet", "node", "config", "--reset", "--quiet", "0s"], check=True, stdout=subprocess.DEVNULL
        )
        subprocess.run(["systemctl", "restart", UNIT], check=True)
        time.sleep(ALERT_SECONDS + 3)
        samples["quiet"] = idle(node, QUIET_SECONDS, Counter())
        with bustle() as ended:
            time.sleep(SETTLE_SECONDS)
            samples["busy"] = idle(node, BUSY_SECONDS, ended)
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
