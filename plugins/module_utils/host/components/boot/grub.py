"""GRUB as Debian and Ubuntu ship it. Our options live in a drop-in of our own, so no other file is ever edited."""

import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ....base.errors import FleetError, Problem, Refused
from ...engine.plan import Plan
from ...engine.system import Host
from .options import lacking, split

DEFAULTS = "/etc/default/grub"
DROP_INS = "/etc/default/grub.d"
MENU = "/boot/grub/grub.cfg"
PROGRAM = "grub-mkconfig"
STALE_MENU = "kernel_args menu"
_OURS = re.compile(r"z+-gpufleet\.cfg")
# As grub-mkconfig does it: the files are shell scripts, and only a shell can say what they come to.
_EVALUATE = """set -e
GRUB_CMDLINE_LINUX= GRUB_CMDLINE_LINUX_DEFAULT=
for gpufleet_file do
  case $gpufleet_file in /*) . "$gpufleet_file" ;; *) eval "$gpufleet_file" ;; esac >&2
done
printf '%s %s' "$GRUB_CMDLINE_LINUX" "$GRUB_CMDLINE_LINUX_DEFAULT"
"""


def is_usable(host: Host) -> bool:
    """Reading drop-ins is a patch of Debian's."""
    program = host.which(PROGRAM)
    return bool(program and host.exists(MENU) and "default/grub.d" in (host.read(program) or ""))


def others_options(host: Host) -> list[str]:
    """What the command line would be without us."""
    return _evaluate(host, {})


def plan_options(plan: Plan, record: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """Have just `wanted` added by us. Returns the record that must be stored before the steps run."""
    host = plan.host
    before = _drop_ins(host)
    ours = lacking(wanted, others_options(host)) if wanted else []
    after = _choose_drop_in(host, ours) if ours else {}
    made_folder = bool(record.get("made_folder") or (after and not host.exists(DROP_INS)))
    stale = before != after or plan.triggered(STALE_MENU) or bool(lacking(wanted, _first_entry(host, MENU)))

    def apply() -> None:
        _put(host, after, made_folder)
        try:
            # Whoever has removed GRUB since has no menu to rebuild.
            if wanted or is_usable(host):
                _rebuild(plan, wanted, _words(before))
        except (FleetError, OSError):
            _put(host, before, made_folder)
            raise
        plan.manifest.drop("pending", STALE_MENU)

    if stale:
        path = f"{DROP_INS}/{next(iter(after or before), '')}"
        texts = {"before": "".join(before.values()), "after": "".join(after.values())}
        done = f"write {path} and " if after and before != after else f"remove {path} and " * bool(before and not after)
        diff = {"before_header": path, "after_header": path, **texts} if before != after else None
        plan.add(f"{done}rebuild {MENU}", apply, [STALE_MENU], diff)
    return {"options": ours, "made_folder": made_folder}


def _text(options: Sequence[str]) -> str:
    return (
        "# Written by gpufleet, whose uninstall removes it. Put options of your own in another file.\n"
        f'GRUB_CMDLINE_LINUX="${{GRUB_CMDLINE_LINUX:+$GRUB_CMDLINE_LINUX }}{" ".join(options)}"\n'
    )


def _words(drop_ins: dict[str, str]) -> list[str]:
    return [word for text in drop_ins.values() for word in text.rpartition("}")[2].strip('"\n').split()]


def _drop_ins(host: Host) -> dict[str, str]:
    return {name: f"{host.read(f'{DROP_INS}/{name}')}\n" for name in host.names(DROP_INS) if _OURS.fullmatch(name)}


def _choose_drop_in(host: Host, options: Sequence[str]) -> dict[str, str]:
    """A later file may assign the variable afresh, so ours is named to be read after any that does."""
    others = others_options(host)
    for length in (2, 4, 16):
        candidate = {f"{'z' * length}-gpufleet.cfg": _text(options)}
        result = _evaluate(host, candidate)
        if sorted(result) == sorted([*others, *options]):
            return candidate
    message = f"A file in {DROP_INS} would not get {' '.join(options)} to the kernel."
    fix = "Look there for a file that sorts after zz-gpufleet.cfg, and for a lone -- in GRUB_CMDLINE_LINUX."
    raise Refused([Problem("grub_overridden", message, fix)])


def _evaluate(host: Host, ours: dict[str, str]) -> list[str]:
    names = (name for name in host.names(DROP_INS) if name.endswith(".cfg") and not name.startswith("."))
    paths = {name: host.path(f"{DROP_INS}/{name}") for name in names if not _OURS.fullmatch(name)}
    parts = {**{name: str(path) for name, path in paths.items() if path.exists()}, **ours}
    first = [str(host.path(DEFAULTS))] if host.path(DEFAULTS).is_file() else []
    result = host.run("sh", "-c", _EVALUATE, "sh", *first, *(parts[name] for name in sorted(parts)))
    if not result.ok:
        message = f"GRUB's settings cannot be read by a shell: {result.tail(2)!r}."
        fix = f"Mend {DEFAULTS} or the file in {DROP_INS}, until update-grub works. They must have Unix line ends."
        raise Refused([Problem("grub_broken", message, fix)])
    return split(result.out)


def _put(host: Host, drop_ins: dict[str, str], made_folder: bool) -> None:
    for name, text in drop_ins.items():
        host.path(DROP_INS).mkdir(0o755, exist_ok=True)
        host.write(f"{DROP_INS}/{name}", text.encode(), 0o644)
    for name in set(_drop_ins(host)) - set(drop_ins):
        host.path(f"{DROP_INS}/{name}").unlink()
    if made_folder and not drop_ins:
        with suppress(OSError):
            host.path(DROP_INS).rmdir()


def _rebuild(plan: Plan, wanted: Sequence[str], leaving: Sequence[str]) -> None:
    """grub-mkconfig checks the syntax, but then overwrites the menu in place. A draft can be read before it counts."""
    host, draft = plan.host, f"{MENU}.gpufleet"
    try:
        host.must(PROGRAM, "-o", draft, timeout=900)
        old, new = _first_entry(host, MENU), _first_entry(host, draft)
        if old and not new:
            raise FleetError(f"{PROGRAM} found no kernel, so {MENU} was left as it was. See what `update-grub` says.")
        if missing := lacking(wanted, new):
            fix = "A script in /etc/grub.d writes the first entry: add the options there."
            raise FleetError(f"A new menu would not have {' '.join(missing)}, so {MENU} was left as it was. {fix}")
        if lost := [word for word in lacking(old[1:], [*new, *leaving]) if not word.startswith("root=")]:
            plan.warnings.append(
                f"{MENU} had {' '.join(lost)}, which GRUB's settings lack. The new menu goes by those."
            )
        target = host.path(MENU).resolve()
        real = f"/{target.relative_to(host.root.resolve())}"
        host.write(real, host.path(draft).read_bytes(), stat.S_IMODE(target.stat().st_mode))
    finally:
        for name in (draft, f"{draft}.new"):
            host.path(name).unlink(missing_ok=True)


def _first_entry(host: Host, menu: str) -> list[str]:
    """The kernel's file and its options."""
    found = re.search(r"^\s*(?:linux|linuxefi|linux16)\s+(.*)", host.read(menu) or "", re.MULTILINE)
    return split(found[1]) if found else []
