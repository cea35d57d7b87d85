"""CDI specifications, made as the container toolkit makes them: by asking NVML and looking at what exists."""

import ctypes
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lab.guest.cards.machine import CONTROL_NODES, Refused
from lab.guest.cards.state import STATE_FOLDER

Edits = dict[str, list[Any]]
SPEC_FOLDERS = ("/etc/cdi", "/var/run/cdi")


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    minor: int

    def name(self, strategy: str) -> str:
        return {"index": str(self.index), "type-index": f"gpu{self.index}", "uuid": self.uuid}[strategy]

    def edits(self) -> Edits:
        return {"deviceNodes": _nodes([f"nvidia{self.minor}"])}


class Nvml:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError as error:
            raise Refused("failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND") from error
        self._library.nvmlErrorString.restype = ctypes.c_char_p
        self._call("failed to initialize NVML", "nvmlInit_v2")

    def gpus(self, ids: Sequence[str]) -> list[Gpu]:
        if "none" in ids:
            return []
        if "all" in ids:
            count = ctypes.c_uint()
            self._call("error getting device count", "nvmlDeviceGetCount_v2", ctypes.byref(count))
            ids = [str(index) for index in range(count.value)]
        return [self._gpu(identifier) for identifier in ids]

    def _gpu(self, identifier: str) -> Gpu:
        handle, index, minor = ctypes.c_void_p(), ctypes.c_uint(), ctypes.c_uint()
        uuid = ctypes.create_string_buffer(identifier.encode()[:95], 96)
        if identifier.isdigit():
            failure = f"error getting device handle for index '{identifier}'"
            self._call(failure, "nvmlDeviceGetHandleByIndex_v2", int(identifier), ctypes.byref(handle))
            self._call("failed to get device UUID", "nvmlDeviceGetUUID", handle, uuid, len(uuid))
        elif not identifier.startswith("GPU-"):
            raise Refused(f'identifier is not a valid UUID or index: "{identifier}"')
        # The toolkit always goes by UUID in the end, so one lost card fails it even when others were named.
        self._call("failed to get device handle from UUID", "nvmlDeviceGetHandleByUUID", uuid, ctypes.byref(handle))
        self._call("failed to get device index", "nvmlDeviceGetIndex", handle, ctypes.byref(index))
        self._call("error getting GPU device minor number", "nvmlDeviceGetMinorNumber", handle, ctypes.byref(minor))
        return Gpu(index.value, uuid.value.decode(), minor.value)

    def _call(self, failure: str, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            raise Refused(f"{failure}: {self._library.nvmlErrorString(code).decode()}")


def common_edits() -> Edits:
    """A control node that nobody has made yet is left out, as upstream leaves it out."""
    folders = ("*-linux-gnu", "*-linux-gnu/nvidia/current")
    patterns = [f"{folder}/{name}.so.*.*" for folder in folders for name in ("libcuda", "libnvidia-ml")]
    libraries = sorted(path for pattern in patterns for path in Path("/usr/lib").glob(pattern))
    # The state folder stands for the kernel: through it, nvidia-smi in a container learns about its cards.
    shared = [path for path in (Path("/usr/bin/nvidia-smi"), *libraries, STATE_FOLDER) if path.exists()]
    options = ["ro", "nosuid", "nodev", "rbind", "rprivate"]
    hook = ["nvidia-cdi-hook", "disable-device-node-modification"]
    return {
        "env": ["NVIDIA_VISIBLE_DEVICES=void"],
        "deviceNodes": _nodes(sorted(CONTROL_NODES)),
        "hooks": [{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook", "args": hook}],
        "mounts": [{"hostPath": str(p.resolve()), "containerPath": str(p), "options": list(options)} for p in shared],
    }


def installed_devices(folders: Iterable[str]) -> Iterator[tuple[str, list[Edits]]]:
    """Each device's qualified name, with its own edits and those of its specification."""
    for folder in folders:
        for path in sorted(Path(folder).glob("*")):
            if path.suffix in (".json", ".yaml"):
                spec = yaml.safe_load(path.read_text())
                for device in spec["devices"]:
                    yield f"{spec['kind']}={device['name']}", [spec.get("containerEdits", {}), device["containerEdits"]]


def _nodes(names: Iterable[str]) -> list[dict[str, Any]]:
    numbers = {path: path.stat().st_rdev for name in names if (path := Path("/dev", name)).exists()}
    return [
        {
            "path": str(path),
            "major": os.major(number),
            "minor": os.minor(number),
            "fileMode": 0o666,
            "permissions": "rwm",
        }
        for path, number in numbers.items()
    ]
