import gc
import tempfile
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s import install as k3s_install
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import NOT_FOUND, Host, Result

# At the default of 700, the collector takes a tenth of these tests' time, mostly in walking the imported modules.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


class FakeHost(Host):
    """A folder as the root, and scripted commands. A command with no script does not exist."""

    def __init__(self, root):
        super().__init__(root, self._answer)
        self.commands = []
        self._scripts = []

    def on(self, prefix, out="", code=0, err=""):
        """Answer commands that start with `prefix`. `out` may be a function of argv; the newest script wins."""
        self._scripts.insert(0, (prefix, out, code, err))

    def put(self, path, content="", mode=0o644):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_bytes(content.encode() if isinstance(content, str) else content)
        self.path(path).chmod(mode)

    def plan(self, check_mode=False):
        return Plan(self, Manifest(self), check_mode)

    def _answer(self, argv, timeout, env):
        line = " ".join(argv)
        self.commands.append(line)
        for prefix, out, code, err in self._scripts:
            if line.startswith(prefix):
                answer = out(argv) if callable(out) else out
                return answer if isinstance(answer, Result) else Result(code, answer or "", err)
        return Result(NOT_FOUND, err=f"{argv[0]}: No such file or directory")


@pytest.fixture
def tmp_path(tmp_path_factory):
    """pytest's own lists all earlier tests' folders, to number the next."""
    return Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))


@pytest.fixture
def host(tmp_path, monkeypatch):
    # A folder has no CPUs, memory or firewall. protection/test_reserve.py gives it some, and plans this part.
    monkeypatch.setattr(k3s_install, "plan_node", lambda *_: None)
    monkeypatch.setattr("os.fsync", lambda _: None)
    (tmp_path / "root").mkdir()
    return FakeHost(tmp_path / "root")
