"""The role's variables, checked and in their proper types."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ....base.errors import Problem
from ....base.values import BadSetting, as_bool, as_choice, as_count, as_sha256, as_text, as_url
from ...hardware.generations import OPEN, PROPRIETARY

DISTRIBUTION = "distribution"
NVIDIA = "nvidia"
AUTO = "auto"
RELEASE = r"[1-9][0-9]{2,3}\.[0-9]{1,3}(?:\.[0-9]{1,3})?"
# As the fleet's inventory plugin has it: the hub can write a registration, so none says where software comes from.
DRIVER_CHOICES = ("branch", "flavor", "source")


@dataclass(frozen=True)
class Settings:
    """None stands for `auto`."""

    source: str | None = None
    branch: int | None = None
    version: str = ""
    flavor: str | None = None
    kernel: str = ""
    persistence: bool = True
    cuda_mirror: str = "https://developer.download.nvidia.com/compute/cuda/repos"
    cuda_key_sha256: str = ""
    toolkit_version: str = "1.20.0"
    toolkit_mirror: str = "https://nvidia.github.io/libnvidia-container"
    toolkit_key_sha256: str = ""
    timeout: int = 60
    allow_reboot: bool = False
    allow_toolkit_upgrade: bool = False
    controller_boot_id: str = ""

    def lasting(self) -> dict[str, Any]:
        """What describes the machine, rather than one run."""
        passing = ("timeout", "allow_reboot", "allow_toolkit_upgrade", "controller_boot_id")
        return {name: value for name, value in asdict(self).items() if name not in passing}


def read_settings(options: Mapping[str, object]) -> tuple[Settings, list[Problem]]:
    """A bad value is reported and its default is used, so that other problems can still be found."""
    values, problems = {}, []
    for option, read in _READERS.items():
        if options.get(option) is None:
            continue
        try:
            values[option] = read(options[option], f"nvidia_driver_{option}")
        except BadSetting as error:
            problems.append(Problem("bad_setting", error.message, error.fix))
    if version := values.get("version"):
        branch = int(version.partition(".")[0])
        if values.get("branch") not in (None, branch):
            message = f"nvidia_driver_version is {version}, but nvidia_driver_branch is {values['branch']}."
            problems.append(Problem("bad_setting", message, "Set only one of them, or make them agree."))
        values["branch"] = branch
    return Settings(**values), problems


def with_variables(record: Mapping[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    """The recorded settings, with the choices that a registration's variables make."""
    chosen = {name: variables.get(f"nvidia_driver_{name}") for name in DRIVER_CHOICES}
    return {**record, **{name: value for name, value in chosen.items() if value is not None}}


def _one_of(*choices: str) -> Callable[[object, str], str | None]:
    def read(value: object, name: str) -> str | None:
        choice = as_choice(value, name, (AUTO, *choices))
        return None if choice == AUTO else choice

    return read


def _branch(value: object, name: str) -> int | None:
    # A whole number is the one kind that YAML reads without loss.
    text = str(value) if isinstance(value, int) and not isinstance(value, bool) else as_text(value, name).lower()
    if text in (AUTO, ""):
        return None
    if not re.fullmatch(r"[1-9][0-9]{2,3}", text):
        raise BadSetting(name, f"is {text!r}, which is not a branch", 'Use auto, or a number such as "580".')
    return int(text)


def _release(value: object, name: str) -> str:
    text = as_text(value, name).lower()
    if text not in (AUTO, "") and not re.fullmatch(RELEASE, text):
        raise BadSetting(name, f"is {text!r}", 'Give a whole version, such as "595.58.03", or leave it empty.')
    return "" if text == AUTO else text


def _kernel(value: object, name: str) -> str:
    text = as_text(value, name)
    if text and not re.fullmatch(r"[0-9]+\.[0-9][A-Za-z0-9.+_~-]*[A-Za-z0-9]", text):
        raise BadSetting(name, f"is {text!r}", "Give a kernel release as `uname -r` prints it.")
    return text


def _version(value: object, name: str) -> str:
    text = as_text(value, name).lower().removeprefix("v")
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", text):
        raise BadSetting(name, f"is {text!r}", 'Give a version with three parts, such as "1.20.0".')
    return text


def _mirror(value: object, name: str) -> str:
    url = as_url(value, name)
    if "@" in url.split("/")[2]:
        fix = "Use a mirror that needs no login: the address goes into files that every user can read."
        raise BadSetting(name, "holds a user name or password", fix)
    return url


_READERS: dict[str, Callable[[object, str], Any]] = {
    "source": _one_of(DISTRIBUTION, NVIDIA),
    "branch": _branch,
    "version": _release,
    "flavor": _one_of(OPEN, PROPRIETARY),
    "kernel": _kernel,
    "persistence": as_bool,
    "cuda_mirror": _mirror,
    "cuda_key_sha256": as_sha256,
    "toolkit_version": _version,
    "toolkit_mirror": _mirror,
    "toolkit_key_sha256": as_sha256,
    "timeout": lambda value, name: as_count(value, name, 1, 3600),
    "allow_reboot": as_bool,
    "allow_toolkit_upgrade": as_bool,
    "controller_boot_id": as_text,
}
OPTIONS = tuple(_READERS)
