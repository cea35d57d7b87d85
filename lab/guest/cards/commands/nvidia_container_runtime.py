"""nvidia-container-runtime: runc, after adding the cards that the container itself asks for.

Like upstream's, it believes NVIDIA_VISIBLE_DEVICES, so any pod that runs under it can take any card.
"""

import argparse
import json
import os
import shutil
import subprocess
import tomllib
from pathlib import Path
from typing import Any

from lab.guest.cards import cdi
from lab.guest.cards.machine import Refused

AUTOMATIC_KIND = "runtime.nvidia.com/gpu"


def main(arguments: list[str]) -> int:
    config = _config()
    names = config.get("nvidia-container-runtime", {}).get("runtimes", ["runc", "crun"])
    runtime = next(filter(None, map(shutil.which, names)), None)
    if not runtime:
        raise Refused(f"error locating runtime: no runtime binary found from candidate list: {names}")
    if "create" in arguments:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("-b", "--bundle", type=Path, default=Path())
        path = parser.parse_known_args(arguments)[0].bundle / "config.json"
        container = json.loads(path.read_text())
        if devices := requested(container, config):
            for edits in _resolve(devices, config):
                apply(edits, container)
            path.write_text(json.dumps(container))
    os.execv(runtime, [runtime, *arguments])


def _config() -> dict[str, Any]:
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "/etc", "nvidia-container-runtime/config.toml")
    path = Path(os.environ.get("NVIDIA_CTK_CONFIG_FILE_PATH") or default)
    return tomllib.loads(path.read_text()) if path.exists() else {}


def _cdi_settings(config: dict[str, Any]) -> dict[str, Any]:
    return dict(config.get("nvidia-container-runtime", {}).get("modes", {}).get("cdi", {}))


def requested(container: dict[str, Any], config: dict[str, Any]) -> list[str]:
    prefixes = tuple(_cdi_settings(config).get("annotation-prefixes", ["cdi.k8s.io/"]))
    annotated = [value for key, value in sorted(container.get("annotations", {}).items()) if key.startswith(prefixes)]
    if annotated:
        return ",".join(annotated).split(",")
    process = container["process"]
    environment = {name: value for name, _, value in (entry.partition("=") for entry in process.get("env", []))}
    names = [name.strip() for name in environment.get("NVIDIA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    privileged = "CAP_SYS_ADMIN" in process.get("capabilities", {}).get("bounding", [])
    accepted = privileged or config.get("accept-nvidia-visible-devices-envvar-when-unprivileged", True)
    return names if accepted and "void" not in names else []


def _resolve(names: list[str], config: dict[str, Any]) -> list[cdi.Edits]:
    settings = _cdi_settings(config)
    from_files = config.get("nvidia-container-runtime", {}).get("mode") == "cdi"
    kind = settings.get("default-kind", "nvidia.com/gpu") if from_files else AUTOMATIC_KIND
    names = [name if "=" in name else f"{kind}={name}" for name in names]
    if all(name.startswith(f"{AUTOMATIC_KIND}=") for name in names):
        gpus = cdi.Nvml().gpus([name.partition("=")[2] for name in names])
        subprocess.run(
            ["/usr/bin/nvidia-ctk", "system", "create-device-nodes", "--control-devices"], capture_output=True
        )
        return [cdi.common_edits(), *(gpu.edits() for gpu in gpus)]
    installed = dict(cdi.installed_devices(settings.get("spec-dirs", cdi.SPEC_FOLDERS)))
    if missing := [name for name in names if name not in installed]:
        raise Refused(f"failed to inject CDI devices: unresolvable CDI devices {', '.join(missing)}")
    return [edits for name in names for edits in installed[name]]


def apply(edits: cdi.Edits, container: dict[str, Any]) -> None:
    linux = container.setdefault("linux", {})
    for node in edits.get("deviceNodes", []):
        number = Path(node.get("hostPath", node["path"])).stat().st_rdev
        device = {"type": "c", "major": os.major(number), "minor": os.minor(number)}
        others = [other for other in linux.get("devices", []) if other["path"] != node["path"]]
        linux["devices"] = [*others, {"path": node["path"], "fileMode": 0o666, **device}]
        linux.setdefault("resources", {}).setdefault("devices", []).append({"allow": True, "access": "rwm", **device})
    for mount in edits.get("mounts", []):
        others = [other for other in container.get("mounts", []) if other["destination"] != mount["containerPath"]]
        added = {"source": mount["hostPath"], "destination": mount["containerPath"], "options": mount["options"]}
        container["mounts"] = [*others, added]
    container["process"].setdefault("env", []).extend(edits.get("env", []))
