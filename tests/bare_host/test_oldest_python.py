"""The code that Ansible sends to a bare host, on the oldest Python that such a host may have."""

import os
import subprocess
from pathlib import Path

import ansible
import pytest

from lab import conda
from tests.paths import ROOT

LAYERS = ("base", "kube", "nodes", "host", "glue")
# Only code that runs in gpufleet's own environment imports these.
NEED_LIBRARIES = ("base.safe_yaml", "kube.lightkube_transport")
PLUGINS = "ansible_collections.gpufleet.core.plugins"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("the lab's cache needs root")
    program = conda.programs("python", "Python 3.9", ["python 3.9.*", "cryptography", "hypothesis", "pytest", "pyyaml"])
    sent = tmp_path_factory.mktemp("sent")
    (sent / "ansible").symlink_to(Path(ansible.__file__).parent)
    path = os.pathsep.join(map(str, (sent, ROOT / "build/editable")))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONPYCACHEPREFIX": str(sent / "compiled")}

    def run(*arguments):
        done = subprocess.run(
            [program / "python", *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_it_imports_with_the_standard_library_alone(python):
    folders = ["modules", *(f"module_utils/{layer}" for layer in LAYERS)]
    files = [
        file.relative_to(ROOT / "plugins") for each in folders for file in ROOT.glob(f"plugins/{each}/**/[!_]*.py")
    ]
    names = [".".join((PLUGINS, *file.with_suffix("").parts)) for file in files]
    assert len(names) > 100
    imports = (f"import {name}" for name in names if not name.endswith(NEED_LIBRARIES))
    python("-S", "-c", "; ".join(("import sys", "assert sys.version_info[:2] == (3, 9)", *imports)))


def test_it_passes_its_unit_tests(python, tmp_path):
    """A test there that also drives a command, a service or the controller skips, through `tests.runtime`."""
    folders = (f"tests/unit/{layer}" for layer in LAYERS)
    # The project's options name plugins that this Python lacks.
    options = ("-oaddopts=--import-mode=importlib", "-pno:cacheprovider", f"--basetemp={tmp_path}")
    python("-m", "pytest", "--quiet", "--tb=short", *options, *folders)
