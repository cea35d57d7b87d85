import json
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import bundle

import gpufleet
from tests import installs
from tests.installs import TOOLS, run

COLLECTION_PARTS = ("meta", "playbooks", "plugins", "roles")
DOCUMENTS = ("CHANGELOG.md", "CONTRIBUTING.md", "docs", "examples", "inventories/cluster", "inventories/single")
STRAYS = (
    ".venv/bin/python",
    ".mypy_cache/3.11/a.json",
    "dist/old.whl",
    "gpufleet.kubeconfig",
    "gpufleet.kubeconfig.1234.2026-01-01@00:00:00~",
    "playbooks/gpufleet.kubeconfig",
    "plugins/modules/__pycache__/a.cpython-311.pyc",
    "roles/k3s/.ansible/lock",
    "roles/k3s/tasks/.main.yml.swp",
    "roles/k3s/tasks/main.yml~",
    "src/gpufleet/__pycache__/a.cpython-311.pyc",
    "src/gpufleet/.ruff_cache/a",
)
DIGEST = """
import sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import bundle
print(bundle.digest(bundle.collect(Path(bundle.__file__).parents[5])))
"""


def clone(folder):
    run("git", "clone", installs.snapshot(installs.ROOT, folder / "origin.git"), folder / "clone", cwd=folder)
    return folder / "clone"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return clone(tmp_path_factory.mktemp("clean"))


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A checkout with an editable install's links, caches, editors' files and a fetched kubeconfig."""
    checkout = clone(tmp_path_factory.mktemp("used"))
    editable = "from hatchling.build import build_editable; build_editable('dist')"
    for _ in range(2):
        run(sys.executable, "-c", editable, cwd=checkout)
    for stray in STRAYS:
        (checkout / stray).parent.mkdir(parents=True, exist_ok=True)
        (checkout / stray).write_text("stray")
    return checkout


def tracked(checkout, *folders):
    return set(run("git", "ls-files", *folders, cwd=checkout).splitlines())


def tar_files(path):
    with tarfile.open(path) as archive:
        return {member.name for member in archive if not member.isdir()}


@pytest.mark.parametrize("state", ["clean", "used"])
def test_each_package_holds_the_product_and_nothing_else(state, request, tmp_path):
    checkout = request.getfixturevalue(state)
    links = {link: link.readlink() for link in checkout.glob("build/editable/*/*/*/*")}
    assert bool(links) == (state == "used")
    product = tracked(checkout, *COLLECTION_PARTS, "src", *DOCUMENTS, "LICENSE", "README.md")

    assert tar_files(installs.build_tarball(checkout, tmp_path / "galaxy")) == {*product, "FILES.json", "MANIFEST.json"}

    in_wheel = {name.removeprefix("src/") for name in tracked(checkout, "src")}
    in_wheel |= {
        f"{bundle.COLLECTION}/{name}" for name in tracked(checkout, *COLLECTION_PARTS, "examples", "galaxy.yml")
    }
    for through_sdist in (False, True):
        with zipfile.ZipFile(installs.build_wheel(checkout, tmp_path / str(through_sdist), through_sdist)) as wheel:
            assert {name for name in wheel.namelist() if ".dist-info/" not in name} == in_wheel
    (sdist,) = (tmp_path / "True").glob("*.tar.gz")
    to_build = {".gitignore", "PKG-INFO", "galaxy.yml", "hatch_build.py", "pyproject.toml"}
    assert {name.partition("/")[2] for name in tar_files(sdist)} == product | to_build

    assert all(link.readlink() == target and link.exists() for link, target in links.items())


@pytest.mark.parametrize("kind", installs.KINDS)
def test_an_install_outside_the_checkout_works(kind, used, tmp_path):
    environment, program = installs.install(kind, tmp_path, source=used)
    python = program.with_name("python")

    def outside(*command):
        return run(*command, cwd=tmp_path, env=environment)

    inventory = used / "inventories/cluster"
    playbooks = [f"gpufleet.core.{file.stem}" for file in used.glob("playbooks/*.yml")]
    checked = outside(program, "-i", inventory, "--syntax-check", *playbooks)
    found = [Path(line.removeprefix("playbook: ")) for line in checked.splitlines() if line]
    assert "site.yml" in [path.name for path in found]
    assert all(path.is_relative_to(tmp_path) for path in found)

    # Hosts get the same code whichever way the controller got it, so a change of way restarts nothing.
    wanted = bundle.digest(bundle.collect(Path(f"{used}/build/editable/{bundle.COLLECTION}")))
    assert outside(python, "-c", DIGEST, found[0].parents[4]).strip() == wanted

    copying, _ = installs.molecule_commands().split("molecule test")
    outside("sh", "-ec", copying)
    run("diff", "-r", used / "examples/molecule", "molecule/default", cwd=tmp_path)

    listed = json.loads(outside(TOOLS / "uv", "pip", "list", "--python", python, "--format", "json"))
    assert ("ansible-runner" in [package["name"] for package in listed]) == (kind == "wheel")
    if kind == "wheel":
        assert outside("gpufleet", "--version") == f"gpufleet {gpufleet.__version__}\n"
        # An inventory with no GPU node is refused by the playbook's first task, so nothing runs on any machine.
        script = "import gpufleet; print(gpufleet.Fleet({'spare': {'hosts': {'a': None}}}).prepare(check=True).summary)"
        assert 'failed at "Check the inventory"' in outside(python, "-c", script)
