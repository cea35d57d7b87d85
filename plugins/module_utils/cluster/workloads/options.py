"""What a member asks of a job. The command, a job's file, the form, REST and the module all give these options."""

from __future__ import annotations

import difflib
import json
import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from ...base import durations
from ...base.quantities import count
from ...base.values import BadSetting, as_bool, as_count, as_list, as_text, as_words
from ...nodes.resources import MIG_PREFIX, SHARED_SUFFIX, WHOLE
from ..pools.pool import checked_type
from ..reservations.reservation import DNS_LABEL, checked_name
from ..sharing.slicing import MOST_REPLICAS

WORKSPACE, RUN_FOLDER, SHARED_MEMORY = "/workspace", "/run/gpufleet-job", "/dev/shm"
OUR_VARIABLES = "GPUFLEET_"
LONGEST_NAME, MOST_TASKS, MOST_BYTES = 40, 1000, 16 * 1024
_DAY, _MIB = 86400, 2**20
_SLICES = "Give `shared`, a MIG profile such as 1g.5gb, or a full name that `gpufleet capacity` shows."
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::[0-9]+)?/)?{_PART}(?:/{_PART})*(?::\w[\w.-]{{0,127}})?(?:@sha256:[0-9a-f]{{64}})?",
    re.ASCII,
)


class Volume(NamedTuple):
    claim: str
    path: str
    writable: bool


def job_name(value: object, what: str = "The job's name") -> str:
    name = as_text(value, what).lower()
    if len(name) > LONGEST_NAME or not re.fullmatch(DNS_LABEL, name):
        fix = f"Use up to {LONGEST_NAME} letters and digits, with hyphens between them."
        raise BadSetting(what, f"is {name[:80]!r}", fix)
    return name


def variable_name(value: object, what: str) -> str:
    name = as_text(value, what)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        # What was typed is not repeated, since it may be a secret's value.
        raise BadSetting(what, "has something that is no variable's name", "Use letters, digits and underscores.")
    if name.startswith(OUR_VARIABLES):
        raise BadSetting(what, f"sets {name}", f"Use another name: those with {OUR_VARIABLES} are set for you.")
    return name


def _image(value: object, name: str) -> str:
    image = as_text(value, name)
    if len(image) > 512 or not _IMAGE.fullmatch(image):
        fix = "Write it as for `docker pull`, in lower case, such as pytorch/pytorch:latest."
        raise BadSetting(name, f"is {image[:80]!r}, which cannot name an image", fix)
    return image


def _command(value: object, name: str) -> tuple[str, ...]:
    """One text is a line for the shell."""
    if isinstance(value, str):
        return ("/bin/sh", "-c", _argument(value.replace("\r\n", "\n").strip(), name)) if value.strip() else ()
    return tuple(_argument(each, name) for each in as_list(value))


def _argument(value: object, name: str) -> str:
    text = str(value) if isinstance(value, (str, int)) and not isinstance(value, bool) else as_text(value, name)
    if re.search("[\0\ud800-\udfff]", text):
        raise BadSetting(name, "holds bytes that are no text", "Put them in a file of the job's folder.")
    return text


def _slice(value: object, name: str) -> str:
    """The resource. An admin may have given shares any name."""
    if "/" in (text := as_text(value, name).lower()):
        return checked_type(text)
    text = text.removeprefix("mig-").removeprefix("gpu.")
    if not re.fullmatch(r"shared|([0-9]c\.)?[0-9]g\.[0-9]{1,4}gb([.+-][a-z.+-]{1,20})?", text):
        raise BadSetting(name, f"is {text[:80]!r}", _SLICES)
    return WHOLE + SHARED_SUFFIX if text == "shared" else MIG_PREFIX + text.replace("+", ".")


def mebibytes(value: object, name: str) -> int:
    parts = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,3})?) ?([mgt])i?b?", str(value).strip().lower())
    if not (parts and (size := count(f"{parts[1]}{parts[2].upper()}i")) and size < 2**50):
        raise BadSetting(name, f"is {str(value)[:80]!r}", "Give a size with its unit, such as 16G.")
    return math.ceil(size / _MIB)


def _millicpus(value: object, name: str) -> int:
    text = str(value).strip()
    if not (re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,3})?", text) and float(text)):
        raise BadSetting(name, f"is {text[:80]!r}", "Give a number of CPUs, such as 8 or 0.5.")
    return round(float(text) * 1000)


def _seconds(value: object, name: str, least: int, most: int) -> int:
    try:
        found = durations.seconds(str(value)[:80])
    except ValueError as error:
        raise BadSetting(name, "cannot be read", str(error)) from None
    if not least <= found <= most:
        fix = f"Give from {durations.span(least)} to {durations.span(most)}."
        raise BadSetting(name, f"is {durations.span(found)}", fix)
    return found


def variables(value: object, name: str) -> dict[str, str]:
    if isinstance(value, Mapping):
        pairs = list(value.items())
    elif all(isinstance(each, str) and "=" in each for each in as_list(value)):
        pairs = [each.partition("=")[::2] for each in as_list(value)]
    else:
        raise BadSetting(name, "has an entry without a value", "Write each as NAME=VALUE.")
    return {variable_name(key, name): _argument(each, f"{name} {key}") for key, each in pairs}


def _names(value: object, name: str) -> tuple[str, ...]:
    return tuple(sorted({variable_name(each, name) for each in as_words(value, name)}))


def _indices(value: object, name: str) -> tuple[int, ...]:
    found: set[int] = set()
    for part in (each for item in as_list(value) for each in str(item).split(",")):
        ends = re.fullmatch(r"([0-9]{1,6})(?: *- *([0-9]{1,6}))?", part.strip())
        if not (ends and (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1))):
            raise BadSetting(name, f"holds {part[:80]!r}", "Give indices and ranges, such as 0-9 or 1,5,20-29.")
        found.update(span[: MOST_TASKS + 1])
        if len(found) > MOST_TASKS:
            raise BadSetting(name, f"has over {MOST_TASKS} indices", "Run it as several jobs.")
    return tuple(sorted(found))


def _inner_path(value: object, name: str) -> str:
    path = posixpath.normpath(as_text(value, name))
    if path.startswith("/") or path.split("/")[0] in (".", "..") or len(path) > 255:
        raise BadSetting(name, f"is {path[:80]!r}", "Give a path inside the job's folder, such as checkpoints.")
    return path


def _inner_paths(value: object, name: str) -> tuple[str, ...]:
    return tuple(sorted({_inner_path(each, name) for each in as_list(value)}))


def _object_name(value: object, name: str) -> str:
    text = as_text(value, name).lower()
    if len(text) > 253 or not re.fullmatch(rf"{DNS_LABEL}(\.{DNS_LABEL})*", text):
        raise BadSetting(name, f"names {text[:80]!r}", "Use letters, digits, hyphens and dots.")
    return text


def _volumes(value: object, name: str) -> tuple[Volume, ...]:
    found: list[Volume] = []
    for text in (as_text(each, name) for each in as_list(value)):
        parts = re.fullmatch(r"([^:]+): *(/[^:]*?) *(?:: *(ro|rw))?", text, re.IGNORECASE)
        if not parts:
            raise BadSetting(name, f"holds {text[:80]!r}", "Write CLAIM:/PATH to read it, or CLAIM:/PATH:rw to write.")
        path = posixpath.normpath(f"/{parts[2].lstrip('/')}")
        for taken in (WORKSPACE, RUN_FOLDER, SHARED_MEMORY, *(each.path for each in found)):
            if posixpath.commonpath([path, taken]) in (path, taken):
                raise BadSetting(name, f"mounts {path}, which overlaps {taken}", "Choose another path, such as /data.")
        found.append(Volume(_object_name(parts[1], name), path, (parts[3] or "").lower() == "rw"))
    return tuple(found)


def option(default: Any, read: Any, *limits: Any) -> Any:
    metadata = {"read": lambda value, name: read(value, name, *limits)}
    return field(default_factory=lambda: default, metadata=metadata)


@dataclass(frozen=True)
class Options:
    """Sizes are in MiB, `cpu` is in thousandths, and times are in seconds. What is 0 or empty was not asked for."""

    image: str = option("", _image)
    command: tuple[str, ...] = option((), _command)
    gpu: int = option(1, as_count, 0, MOST_REPLICAS)
    slice: str = option("", _slice)
    model: str = option("", as_text)
    gpu_memory: int = option(0, mebibytes)
    reservation: str = option("", lambda value, _: checked_name(value))
    cpu: int = option(0, _millicpus)
    memory: int = option(0, mebibytes)
    env: Mapping[str, str] = option({}, variables)
    secrets: tuple[str, ...] = option((), _names)
    pull_secret: str = option("", _object_name)
    volumes: tuple[Volume, ...] = option((), _volumes)
    time_limit: int = option(0, _seconds, 1, 366 * _DAY)
    array: tuple[int, ...] = option((), _indices)
    checkpoint: str = option("checkpoints", _inner_path)
    checkpoint_interval: int = option(300, _seconds, 2, _DAY)
    results: tuple[str, ...] = option((), _inner_paths)
    lent: bool = option(True, as_bool)
    rerun: bool | None = option(None, as_bool)
    node_wait: int = option(0, _seconds, 1, _DAY)
    idle: int = option(0, _seconds, 10, _DAY)
    """Makes it a shell, which has no command and ends after this long without use."""

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Options:
        found = cls(**read_all(cls, named(given)))
        found._check()
        return found

    @property
    def resource(self) -> str:
        return self.slice or WHOLE

    @property
    def may_rerun(self) -> bool:
        """An attempt that has written to a volume has left its work there, and may still be writing."""
        asked = not any(each.writable for each in self.volumes) if self.rerun is None else self.rerun
        return asked and not self.idle

    @property
    def patience(self) -> int:
        """For a silent node. Giving up on it ends a job that may not run again, so that one waits longer."""
        return self.node_wait or (180 if self.may_rerun else 3600)

    def _check(self) -> None:
        if not self.image:
            raise BadSetting("The option image", "is missing", "Name the container image that the job runs in.")
        if self.idle and (self.command or self.array):
            raise BadSetting("A shell", "has no command and no array", "Leave them out, or run a job.")
        if not (self.command or self.idle):
            raise BadSetting("The command", "is missing", "Put it at the end, as in `-- python train.py`.")
        if self.command and self.command[0].startswith("-"):
            raise BadSetting("The command", f"begins with {self.command[0][:80]!r}", "Begin it with its program.")
        if not self.gpu and (self.slice or self.model or self.gpu_memory or self.reservation):
            raise BadSetting("The option gpu", "is 0, and yet a kind of card is asked for", "Ask for at least one.")
        if self.reservation and self.slice:
            raise BadSetting("A reservation", "gives whole cards, and no slice", "Leave one of the two out.")
        if both := sorted(self.env.keys() & set(self.secrets)):
            raise BadSetting(both[0], "is both a variable and a secret", "Give it once.")


def spelt(typed: str) -> str:
    return re.sub("[- ]", "_", typed.strip().lower())


def read_all(kind: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """By the readers of that dataclass's fields."""
    readers = {each.name: each.metadata["read"] for each in fields(kind)}
    return {name: readers[name](value, f"The option {name}") for name, value in given.items()}


def named(
    given: Mapping[str, Any],
    kind: Any = Options,
    what: str = "A job",
    shorter: str = "Put what is long in a file of its folder.",
) -> dict[str, Any]:
    """The options that are set, under their own names. A record keeps them so."""
    known, found = [each.name for each in fields(kind)], {}
    for typed, value in given.items():
        name = spelt(str(typed))
        if name not in known:
            near = difflib.get_close_matches(name[:80], known, 1)
            fix = f"Did you mean {near[0]}?" if near else f"Use only {', '.join(known)}."
            raise BadSetting(what, f"has no option {name[:80]!r}", fix)
        if name in found:
            raise BadSetting(f"The option {name}", "is given twice", "Give it once.")
        if value not in (None, "", [], {}):
            found[name] = value
    if len(json.dumps(found)) > MOST_BYTES:
        raise BadSetting(f"{what}'s options", f"take over {MOST_BYTES} bytes", shorter)
    return found
