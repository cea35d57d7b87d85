"""Builds gpufleet and installs it outside the checkout, in each of the ways that a user can."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

ROOT = Path(__file__).parents[1]
TOOLS = Path(sys.executable).parent
KINDS = ("tarball", "git", "wheel")


class Installation(NamedTuple):
    """`program` is its ansible-playbook. Nothing in `environment` leads back to the checkout."""

    environment: dict[str, str]
    program: Path


def install(
    kind: Literal["tarball", "git", "wheel"],
    directory: Path,
    source: Path = ROOT,
    python: str | Path = sys.executable,
    beside: Sequence[str] = (),
    locked: bool = True,
) -> Installation:
    """Install the working tree at `source` below `directory`.

    The tarball and git get ansible-core, the requirements in `beside`, and nothing else.
    """
    directory.mkdir(parents=True, exist_ok=True)
    scripts = directory / "venv/bin"
    environment = outside_environment(directory)
    environment["PATH"] = f"{scripts}{os.pathsep}{environment['PATH']}"
    run(TOOLS / "uv", "venv", "--no-project", "--python", python, directory / "venv", cwd=directory)
    pins = ("--constraint", source / "roles/runtime/files/requirements.txt") if locked else ()
    pip_install = (TOOLS / "uv", "pip", "install", "--python", scripts / "python", *pins, *beside)
    if kind == "wheel":
        run(*pip_install, build_wheel(source, directory / "dist"), cwd=directory)
    else:
        run(*pip_install, "ansible-core", cwd=directory)
        if kind == "tarball":
            origin = str(build_tarball(source, directory / "dist"))
        else:
            origin = f"git+{snapshot(source, directory / 'gpufleet.git').as_uri()}"
        run(scripts / "ansible-galaxy", "collection", "install", origin, cwd=directory, env=environment)
    return Installation(environment, scripts / "ansible-playbook")


def molecule_commands() -> str:
    """What the manual tells users to run, to copy the molecule example and test with it."""
    (commands,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/operate/molecule.md").read_text(), re.DOTALL)
    return str(commands)


def outside_environment(directory: Path) -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("ANSIBLE_", "PYTHON", "VIRTUAL_"))}
    path = [entry for entry in kept.get("PATH", os.defpath).split(os.pathsep) if Path(entry) != TOOLS]
    return {**kept, "PATH": os.pathsep.join(path), "ANSIBLE_HOME": str(directory / "ansible"), "LC_ALL": "C.UTF-8"}


def build_tarball(source: Path, directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    build = (TOOLS / "ansible-galaxy", "collection", "build", "--output-path", directory)
    run(*build, cwd=source, env=outside_environment(directory))
    (tarball,) = directory.glob("gpufleet-core-*.tar.gz")
    return tarball


def build_wheel(source: Path, directory: Path, through_sdist: bool = True) -> Path:
    only = () if through_sdist else ("--wheel",)
    run(TOOLS / "uv", "build", *only, "--no-build-isolation", "--python", sys.executable, "-o", directory, cwd=source)
    (wheel,) = directory.glob("*.whl")
    return wheel


def snapshot(source: Path, repository: Path) -> Path:
    """A bare repository whose one commit is the working tree, so that changes not yet committed are tested too."""
    run("git", "init", "--bare", repository, cwd=repository.parent)
    git = ("git", "--git-dir", repository, "--work-tree", source)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    run(*git, "add", "--all", cwd=source)
    run(*git, *settings, "commit", "--no-verify", "--message", "Snapshot", cwd=source)
    return repository


def run(*command: str | Path, cwd: Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}"
    return done.stdout
