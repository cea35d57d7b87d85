"""What the operator asks of a machine."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....base.values import BadSetting, as_bool, as_choice, as_text, as_words, read_or_refuse, setting
from ...engine.manifest import MAINTAIN

IF_NEEDED, ALWAYS = "if_needed", "always"


def _as_patterns(value: object, name: str) -> tuple[str, ...]:
    words = as_words(value, name)
    if bad := [word for word in words if not re.fullmatch(r"[A-Za-z0-9*?][A-Za-z0-9*?+._-]*", word)]:
        raise BadSetting(name, f"has {bad[0]!r}", "Give `all`, or names of packages such as openssl and linux-*.")
    return tuple("*" if word.lower() == "all" else word for word in words)


@dataclass(frozen=True)
class Settings:
    packages: tuple[str, ...] = setting((), _as_patterns)
    tasks: str = setting("", as_text)
    name: str = setting("", as_text)
    reboot: str = setting(IF_NEEDED, as_choice, (IF_NEEDED, ALWAYS))
    allow_reboot: bool = setting(False, as_bool)
    controller_boot_id: str = setting("", as_text)


def read(options: Mapping[str, Any]) -> Settings:
    return read_or_refuse(Settings, options, MAINTAIN)
