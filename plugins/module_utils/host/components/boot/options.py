"""Kernel options as text."""

import re
from collections.abc import Iterable

from ....base.values import BadSetting, as_words
from ...engine.system import Host

# Nothing that a shell, GRUB's script or grubby's sed would read as more than text.
_OPTION = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*(=[A-Za-z0-9_.,:/=@-]+)?")
# x86 takes 2,048 bytes in all, and cuts the rest off without a word.
LONGEST = 512


def as_options(value: object, name: str) -> list[str]:
    words = as_words(value, name, " ")
    if len(" ".join(words)) > LONGEST:
        raise BadSetting(name, f"is longer than {LONGEST} characters", "The kernel would cut its command line short.")
    for word in words:
        if not _OPTION.fullmatch(word):
            raise BadSetting(name, f"holds {word!r}", "Use NAME or NAME=VALUE, of letters, digits and _.,:/=@- only.")
    return list(dict.fromkeys(words))


def split(line: str) -> list[str]:
    """The kernel's own options. What follows `--` goes to init."""
    words = re.findall(r'(?:"[^"]*"|\S)+', line)
    return words[: words.index("--")] if "--" in words else words


def running(host: Host) -> list[str]:
    return split(host.read("/proc/cmdline") or "")


def lacking(wanted: Iterable[str], present: Iterable[str]) -> list[str]:
    have = set(present)
    return [option for option in wanted if option not in have]
