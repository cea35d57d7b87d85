"""The boot entries of RHEL and its like, through grubby.

grubby also rewrites the files from which later kernels get their options, and tidies their quotes and spaces as it
does. So their first bytes are kept, and put back where nobody else has changed a file since.
"""

from __future__ import annotations

import json
import re
import stat
from collections.abc import Callable, Sequence
from typing import Any

from ....base.errors import FleetError, Problem, Refused
from ...engine import stored
from ...engine.manifest import STATE_DIR
from ...engine.plan import Plan, fingerprint
from ...engine.system import Host
from .grub import DEFAULTS
from .options import lacking, split

ENTRIES = "/boot/loader/entries"
CMDLINE = "/etc/kernel/cmdline"
ORIGINALS = f"{STATE_DIR}/boot-originals.json"
FORMAT = 1


def entries(host: Host) -> dict[str, list[str]]:
    """Each kernel's options."""
    found: dict[str, list[str]] = {}
    kernel = ""
    for line in host.must("grubby", "--info=ALL").splitlines():
        key, _, value = line.partition("=")
        value = value[1:-1] if value.startswith('"') else value
        if key == "kernel":
            kernel = value
        elif key == "args":
            found[kernel] = split(value)
    if not found:
        raise Refused([Problem("no_boot_entry", "grubby lists no kernel.", f"Look at {ENTRIES}.")])
    return found


def plan_options(plan: Plan, record: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """Have just `wanted` added by us. The record's `had` lists where each option stood before, to stay there."""
    host = plan.host
    if not wanted and not host.which("grubby"):
        plan.warnings.append(f"grubby is gone, so take {' '.join(record['options'])} off the command line yourself.")
        plan.add(f"remove {ORIGINALS}", lambda: stored.remove(host.path(ORIGINALS)))
        return {"options": []}
    kernels, had = entries(host), dict(record.get("had", {}))
    if (files := _load(host)) and wanted and not stored.is_twice(host.path(ORIGINALS)):
        plan.add(f"keep {ORIGINALS} and a copy of it", lambda: _save(host, files))
    places = {**kernels, DEFAULTS: _defaults(host)}
    adding = [option for option in wanted if any(option not in options for options in kernels.values())]
    leaving = lacking(record.get("options", []), wanted)
    _refuse_to_replace(adding, {**places, CMDLINE: split(host.read(CMDLINE) or "")}, leaving)
    for option in adding:
        had.setdefault(option, [place for place, options in places.items() if option in options])
    ours = [option for option in wanted if option in had]

    def remove() -> None:
        for option in leaving:
            spare = ["--no-etc-grub-update"] if DEFAULTS in had[option] else []
            host.must("grubby", *spare, "--update-kernel=ALL", f"--remove-args={option}")
            for kernel in (kernel for kernel in had[option] if kernel in kernels):
                host.must("grubby", f"--update-kernel={kernel}", f"--args={option}")
        _check(host, lambda kernel, options: [o for o in leaving if o in options and kernel not in had[o]], "still has")

    def add() -> None:
        host.must("grubby", "--update-kernel=ALL", f"--args={' '.join(adding)}")
        _check(host, lambda kernel, options: lacking([*lacking(kernels[kernel], leaving), *adding], options), "lacks")

    if leaving:
        plan.add(f"take {' '.join(leaving)} out of the boot entries", lambda: _tracked(host, remove, last=not ours))
    if adding:
        plan.add(f"add {' '.join(adding)} to the boot entries", lambda: _tracked(host, add))
    return {"options": ours, "had": {option: had[option] for option in ours}}


def _defaults(host: Host) -> list[str]:
    lines = re.findall(r"^GRUB_CMDLINE_LINUX=(.*)", host.read(DEFAULTS) or "", re.MULTILINE)
    return [word for line in lines for word in split(line.strip().strip("\"'"))]


def _refuse_to_replace(adding: Sequence[str], places: dict[str, list[str]], leaving: Sequence[str]) -> None:
    """grubby drops an option of the same name when it adds one."""
    names = {option.partition("=")[0]: option for option in adding}
    clashes = {
        found: place
        for place, options in places.items()
        for found in lacking(options, [*adding, *leaving])
        if found.partition("=")[0] in names
    }
    if clashes:
        raise Refused(
            Problem(
                "kernel_option_clash",
                f"{place} has {found}, which grubby would replace with {names[found.partition('=')[0]]}.",
                f'To have both, run `grubby --update-kernel=ALL --args="{found} {names[found.partition("=")[0]]}"`.',
            )
            for found, place in clashes.items()
        )


def _check(host: Host, wrong: Callable[[str, list[str]], list[str]], verb: str) -> None:
    for kernel, options in entries(host).items():
        if found := wrong(kernel, options):
            raise FleetError(
                f"After grubby, {kernel} {verb} {' '.join(found)}. Check `grubby --info=ALL` before a reboot."
            )


def _tracked(host: Host, change: Callable[[], None], last: bool = False) -> None:
    """Make a change, and keep for each file that only we have changed its first text and its present digest."""
    files = _load(host)
    if files is None:
        paths = [] if last else [DEFAULTS, CMDLINE, *(f"{ENTRIES}/{name}" for name in host.names(ENTRIES))]
        files = {path: {"text": _text(host, path), "digest": fingerprint(host, path)} for path in paths}
    files = {path: file for path, file in files.items() if file["digest"] == fingerprint(host, path)}
    present = {path: _text(host, path) for path in files}
    try:
        change()
    except FleetError:
        _write_back(host, present)
        raise
    if last:
        _write_back(host, {path: file["text"] for path, file in files.items()})
        stored.remove(host.path(ORIGINALS))
    else:
        files = {path: {**file, "digest": fingerprint(host, path)} for path, file in files.items()}
        _save(host, files)


def _text(host: Host, path: str) -> str | None:
    content = host.read_bytes(path)
    return None if content is None else content.decode("latin-1")


def _write_back(host: Host, texts: dict[str, str | None]) -> None:
    for path, text in texts.items():
        target = host.path(path)
        # A link's digest is its target's name, which does not tell who has changed the content.
        if target.is_symlink() or text == _text(host, path):
            continue
        if text is None:
            target.unlink()
        else:
            host.write(path, text.encode("latin-1"), stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o644)


def _save(host: Host, files: dict[str, Any]) -> None:
    stored.write(host.path(ORIGINALS), json.dumps({"version": FORMAT, "files": files}).encode(), 0o600)


def _load(host: Host) -> dict[str, Any] | None:
    """Losing the file and its copy costs only the tidiness of the removal."""
    shape = {str: {"text": (None, str), "digest": str}}
    try:
        return stored.read(host.path(ORIGINALS), FORMAT, lambda data: dict(stored.shaped(data["files"], shape)))
    except stored.Damaged:
        return {}
