"""k3s' deploy controller: every file in DATA/server/manifests is applied at each start, and again when it changes.

Like k3s, `kubectl apply` merges the last applied, the wanted and the live object. A field that someone else added
survives, and one that the manifest sets is put back.
"""

import subprocess
import time
from collections.abc import Collection, Mapping
from pathlib import Path

import yaml

from . import log, paths
from .kube import Object

_INTERVAL = 15


def stage(folder: Path, files: Mapping[str, list[Object]], disabled: Collection[str]) -> None:
    """Write the packaged manifests, over any edit."""
    for name, objects in files.items():
        if not is_disabled(Path(name), disabled):
            paths.write(folder / name, yaml.safe_dump_all(objects))


def is_disabled(relative: Path, disabled: Collection[str]) -> bool:
    return relative.stem in disabled or any(str(parent) in disabled for parent in relative.parents)


def scan(folder: Path, disabled: Collection[str]) -> tuple[list[Path], list[Path]]:
    """The files to apply, and those to delete with their objects."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".yaml", ".yml", ".json") and path.is_file() and not path.name.startswith(".")
    ]
    unwanted = [path for path in files if is_disabled(path.relative_to(folder), disabled)]
    return [path for path in files if path not in unwanted and not Path(f"{path}.skip").exists()], unwanted


def run(folder: Path, kubeconfig: Path, disabled: Collection[str]) -> None:
    applied: dict[Path, bytes] = {}
    while True:
        wanted, unwanted = scan(folder, disabled)
        for path in unwanted:
            if _kubectl(kubeconfig, ["delete", "--ignore-not-found", "--wait=false"], [path]):
                path.unlink()
        contents = {path: path.read_bytes() for path in wanted}
        changed = [path for path in wanted if applied.get(path) != contents[path]]
        # One call is much quicker than one for each file, which is needed only to tell the bad from the good.
        apply = ["apply", "--validate=false", "--openapi-patch=false"]
        if changed and not _kubectl(kubeconfig, apply, changed):
            changed = [path for path in changed if len(changed) > 1 and _kubectl(kubeconfig, apply, [path])]
        applied |= {path: contents[path] for path in changed}
        time.sleep(_INTERVAL)


def _kubectl(kubeconfig: Path, arguments: list[str], files: list[Path]) -> bool:
    command = [str(paths.KUBERNETES / "kubectl"), f"--kubeconfig={kubeconfig}", "--cache-dir=/run/k3s/kubectl"]
    command += [*arguments, *(f"--filename={path}" for path in files)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        log.error(f"Failed to process config: {result.stderr.strip()}")
    return result.returncode == 0
