import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host import guardian_settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import Result, wait_until

from gpufleet.guardian import holders, jobs, ledger, link, node, policy_file, reshapes, usage, watches, wishes
from gpufleet.guardian.daemon import Guardian
from gpufleet.guardian.service import Notifier
from lab.guest.cards import tree
from lab.guest.cards.driver import Driver
from lab.guest.cards.shape import Shape
from lab.guest.cards.state import DriverState, capability
from lab.standins.nvidia import nvml
from tests.unit.guardian.standins import ApiServer, Kubelet


@pytest.fixture
def until():
    def wait(condition):
        assert wait_until(condition, 20, interval=0.005)

    return wait


@pytest.fixture
def kubelet():
    # tmp_path can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        standin = Kubelet(Path(folder, "plugins"))
        yield standin
        standin.stop()


@pytest.fixture
def api(monkeypatch):
    server = ApiServer()
    monkeypatch.setattr(link, "connect", server.connect)
    monkeypatch.setattr(node, "GATHER_SECONDS", 0)
    yield server
    server.stop()


class Toolkit:
    """A synthetic nvidia-ctk, with the shape of the real one's output."""

    def __init__(self, host):
        self.minors = {}
        self.instances = list
        self.fails = lambda: False
        self.knows_none = True
        self.edit = lambda spec: None
        self.library = "/usr/lib/libcuda.so.550.163.01"
        self._host = host
        for path in (self.library, "/dev/nvidiactl", "/dev/nvidia-uvm", *(f"/dev/nvidia{n}" for n in range(4))):
            host.put(path)
        host.on("nvidia-ctk system create-device-nodes")
        host.on("nvidia-ctk cdi generate", self._generate)

    def _generate(self, argv):
        if "none" in argv and not self.knows_none:
            return Result(1, err="flag provided but not defined: -device-id")
        if "none" not in argv and self.fails():
            return Result(1, err='time="2026-01-01T00:00:00Z" level=error msg="GPU is lost"')
        nodes = {uuid: [{"path": f"/dev/nvidia{minor}"}] for uuid, minor in self.minors.items()}
        for uuid, minor, *ids in self.instances():
            paths = [f"/dev/nvidia-caps/nvidia-cap{capability(minor, *some)}" for some in (ids[:1], ids)]
            nodes[uuid] = [{"path": path} for path in (f"/dev/nvidia{minor}", *paths)]
            for path in paths:
                self._host.put(path)
        nodes["all"] = [entry for entries in nodes.values() for entry in entries]
        devices = [{"name": name, "containerEdits": {"deviceNodes": entries}} for name, entries in nodes.items()]
        spec = {
            "cdiVersion": "0.5.0",
            "kind": f"{argv[argv.index('--vendor') + 1]}/gpu",
            "devices": [{"name": "none", "containerEdits": {"env": ["EMPTY="]}}] if "none" in argv else devices,
            "containerEdits": {
                "deviceNodes": [{"path": "/dev/nvidiactl"}, {"path": "/dev/nvidia-uvm", "major": 511}],
                "mounts": [{"hostPath": self.library, "containerPath": self.library}],
            },
        }
        self.edit(spec)
        Path(argv[argv.index("--output") + 1]).write_text(json.dumps(spec))
        return ""


@pytest.fixture
def toolkit(host):
    host.path(guardian_settings.RUN_DIR).mkdir(parents=True)
    return Toolkit(host)


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in NVML needs a C compiler")
    return nvml.build(tmp_path_factory.mktemp("nvml"))


# Opens the nodes before `--`, and has a context of the stand-in NVML in the files after it.
PROGRAM = """
import fcntl, os, signal, sys
name, *paths = sys.argv[1:]
open("/proc/self/comm", "w").write(name)
if name == "stubborn":
    signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"told\\n"))
sys.stdin.readline()
for path in paths[: paths.index("--")]:
    os.open(path, os.O_RDWR | os.O_NOCTTY)
for path in paths[paths.index("--") + 1 :]:
    fcntl.lockf(os.open(path, os.O_RDONLY), fcntl.LOCK_SH, 1, os.getpid())
print("started", flush=True)
sys.stdin.readline()
"""


class Programs:
    """Real processes, the only ones in a synthetic /proc. Terminals stand in for device nodes: anyone can make one."""

    def __init__(self, host):
        self._host = host
        self._processes, self._terminals = [], []
        host.path("/proc").mkdir(exist_ok=True)
        host.path("/dev").mkdir(exist_ok=True)
        self.make_nodes()

    def make_nodes(self):
        for minor in range(4):
            terminal, device = os.openpty()
            self._host.path("/dev/new").symlink_to(os.ttyname(device))
            self._host.path("/dev/new").replace(self._host.path(f"/dev/nvidia{minor}"))
            self._terminals += [terminal, device]

    def start(self, minors=(), contexts=(), name="train", cgroup="0::/user.slice/session-2.scope"):
        nodes = [self._host.path(f"/dev/nvidia{minor}") for minor in minors]
        argv = [sys.executable, "-IS", "-c", PROGRAM, name, *nodes, "--", *contexts]
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._processes.append(process)
        self._host.put(f"/proc/{process.pid}/cgroup", cgroup)
        for part in ("stat", "exe", "fd", "maps", "root"):
            self._host.path(f"/proc/{process.pid}/{part}").symlink_to(f"/proc/{process.pid}/{part}")
        process.stdin.write(b"\n")
        assert process.stdout.readline() == b"started\n"
        return process

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()
        for descriptor in self._terminals:
            os.close(descriptor)


@pytest.fixture
def programs(host, toolkit):
    started = Programs(host)
    yield started
    started.close()


class Machine:
    """Four synthetic A100s, with the whole guardian on them: real gRPC, and the real pynvml in its real child."""

    def __init__(self, host, toolkit, state, programs):
        shape, driver = Shape.named("a100"), Driver(nvml.DEFAULT_VERSION)
        self.host, self.state, self._programs = host, state, programs
        self.tree = tree.write(shape, host.root, driver=driver)
        cards = state.load(shape, driver)
        self.uuids = {card.function.address: card.uuid for card in cards}
        self.minors = {card.function.address: card.minor for card in cards}
        host.put(guardian_settings.POLICY, "version: 1\nquiet: 0s\n")
        toolkit.minors = {card.uuid: card.minor for card in cards}
        toolkit.fails = lambda: any(state.folder.glob("cards/*/lost"))
        toolkit.instances = self._instances
        self.guardian = None

    def _instances(self):
        """From the guardian's own reading, which saves a process for each card. The lab's nvidia-ctk asks NVML."""
        known = [card.facts for card in self.guardian._cards.all() if card.facts]
        return [(i.uuid, facts.minor, i.gpu_instance, i.compute_instance) for facts in known for i in facts.instances]

    def start(self, **changes):
        quick = {"check_seconds": 0.02, "recovery_seconds": 0.04, "plugin_dir": "/plugins", "metrics_address": ""}
        self.guardian = Guardian(guardian_settings.Settings("gpu-1", **quick | changes), self.host, Notifier())
        self._thread = threading.Thread(target=self.guardian.run)
        self._thread.start()

    def stop(self):
        if self.guardian:
            self.guardian.stop()
            self._thread.join()
        self.guardian = None

    def program(self, opens=(), uses=(), kind="compute", **identity):
        contexts = [self.state.folder / "cards" / address / kind for address in uses]
        return self._programs.start([self.minors[address] for address in opens], contexts, **identity)

    def load_driver(self):
        self.state.load(Shape.named("a100"), Driver(nvml.DEFAULT_VERSION))

    def states(self):
        return [card["state"] for card in self.status()["cards"]]

    def all_but(self, *addresses):
        return {uuid for address, uuid in self.uuids.items() if address not in addresses}

    def status(self):
        return json.loads(self.host.read(guardian_settings.STATUS) or '{"cards": []}')

    def card(self, address):
        return next((card for card in self.status()["cards"] if card["address"] == address), {"state": None})

    def spec(self):
        spec = json.loads(self.host.read("/var/run/cdi/gpufleet.io-gpu.json") or '{"devices": []}')
        return {device["name"]: device["containerEdits"]["deviceNodes"][0]["path"] for device in spec["devices"]}


@pytest.fixture
def machine(host, toolkit, programs, kubelet, api, nvml_library, tmp_path, monkeypatch):
    state = DriverState(tmp_path / "nvml")
    for name, value in nvml.environment(nvml_library, state.folder).items():
        monkeypatch.setenv(name, value)
    real_path = host.path
    monkeypatch.setattr(host, "path", lambda path: kubelet.folder if path == "/plugins" else real_path(path))
    for module, name in ((wishes, "STEADY_SECONDS"), (jobs, "LENT_SECONDS"), (jobs, "ALERT_SECONDS")):
        monkeypatch.setattr(module, name, 0.02)
    monkeypatch.setattr(wishes, "check", lambda content: policy_file.parse(content, guardian_settings.POLICY))
    for module, name in (
        (ledger, "CLAIMANTS_FIRST_SECONDS"),
        (reshapes, "LAST_RETRY_SECONDS"),
        (jobs, "LINGER_SECONDS"),
    ):
        monkeypatch.setattr(module, name, 0.02)
    for name in ("UNREACHABLE_SECONDS", "ABSENT_SECONDS"):
        monkeypatch.setattr(watches, name, 0.1)
    monkeypatch.setattr(holders, "SCAN_SECONDS", 0.1)
    monkeypatch.setattr(usage, "NARROWING_SECONDS", 0.1)
    kubelet.start()
    built = Machine(host, toolkit, state, programs)
    yield built
    built.stop()
