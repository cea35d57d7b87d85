import json
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host import guardian_settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import Result, wait_until

from gpufleet.guardian import node
from gpufleet.guardian.daemon import Guardian
from gpufleet.guardian.service import Notifier
from lab.guest.cards import tree
from lab.guest.cards.driver import Driver
from lab.guest.cards.shape import Shape
from lab.guest.cards.state import DriverState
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
    monkeypatch.setattr(node, "connect", server.connect)
    return server


class Toolkit:
    """A synthetic nvidia-ctk, with the shape of the real one's output."""

    def __init__(self, host):
        self.minors = {}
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


class Machine:
    """Four synthetic A100s, with the whole guardian on them: real gRPC, and the real pynvml in its real child."""

    def __init__(self, host, toolkit, state):
        shape, driver = Shape.named("a100"), Driver(nvml.DEFAULT_VERSION)
        self.host, self.state = host, state
        self.tree = tree.write(shape, host.root, driver=driver)
        cards = state.load(shape, driver)
        self.uuids = {card.function.address: card.uuid for card in cards}
        toolkit.minors = {card.uuid: card.minor for card in cards}
        toolkit.fails = lambda: any(state.folder.glob("cards/*/lost"))
        self.guardian = None

    def start(self, **changes):
        quick = {"check_seconds": 0.02, "recovery_seconds": 0.04, "plugin_dir": "/plugins"}
        self.guardian = Guardian(guardian_settings.Settings("gpu-1", **quick | changes), self.host, Notifier())
        self._thread = threading.Thread(target=self.guardian.run)
        self._thread.start()

    def stop(self):
        if self.guardian:
            self.guardian.stop()
            self._thread.join()
        self.guardian = None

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
def machine(host, toolkit, kubelet, api, nvml_library, tmp_path, monkeypatch):
    state = DriverState(tmp_path / "nvml")
    for name, value in nvml.environment(nvml_library, state.folder).items():
        monkeypatch.setenv(name, value)
    real_path = host.path
    monkeypatch.setattr(host, "path", lambda path: kubelet.folder if path == "/plugins" else real_path(path))
    kubelet.start()
    built = Machine(host, toolkit, state)
    yield built
    built.stop()
