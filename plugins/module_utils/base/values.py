"""Settings as inventories deliver them: YAML has guessed at some types, and `-e` has made text of the rest."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, fields
from typing import Any, TypeVar
from urllib.parse import urlsplit

from .errors import FleetError, Problem, Refused

T = TypeVar("T")

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "y", "t", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "f", "0"), False),
}


class BadSetting(FleetError):
    def __init__(self, name: str, found: str, fix: str) -> None:
        self.message, self.fix = f"{name} {found}.", fix
        super().__init__(f"{self.message} {fix}")


class Checker:
    """Collects bad settings, so that all of them are reported at once."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []

    def take(self, neutral: T, read: Callable[..., T], *arguments: Any) -> T:
        """What `read` returns. For a bad setting, `neutral`, with which other checks can go on."""
        try:
            return read(*arguments)
        except BadSetting as error:
            self.problems.append(Problem("bad_setting", error.message, error.fix))
            return neutral


def setting(default: Any, read: Callable[..., Any], *limits: Any, name: str = "") -> Any:
    """A dataclass field that `read_fields` fills with `read(value, name, *limits)`."""
    return field(default=default, metadata={"read": read, "limits": limits, "name": name})


def read_fields(kind: type[T], options: Mapping[str, Any], role: str) -> tuple[T, list[Problem]]:
    """A bad value is reported under its role's variable, and its default is used, so that all problems are found."""
    check, values = Checker(), {}
    for each in fields(kind):  # type: ignore[arg-type]
        if (how := each.metadata) and each.name in options:
            name = f"{role}_{how['name'] or each.name}"
            values[each.name] = check.take(each.default, how["read"], options[each.name], name, *how["limits"])
    return kind(**values), check.problems


def read_or_refuse(kind: type[T], options: Mapping[str, Any], role: str) -> T:
    found, problems = read_fields(kind, options, role)
    if problems:
        raise Refused(problems)
    return found


def as_bool(value: object, name: str) -> bool:
    try:
        return _BOOLEANS[str(value).strip().lower()]
    except KeyError:
        raise BadSetting(name, f"is {value!r}, which is not a boolean", "Use true or false.") from None


def as_text(value: object, name: str) -> str:
    """One trimmed line; empty when unset.

    A number is refused, since what was typed is lost: YAML reads 570.10 as 570.1 and 0000:41:00.0 as 2460.0.
    """
    if value is None:
        return ""
    if not isinstance(value, str):
        if isinstance(value, (bool, int, float)):
            raise BadSetting(name, f"was read as {value!r}, not as text", "Put the value in quotes.")
        raise BadSetting(name, "is a list or a mapping", "Give one value, in quotes.")
    text = value.strip()
    if not text.isprintable():
        raise BadSetting(name, "holds a line break or an invisible character", "Type it again, on one line.")
    return text


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def as_words(value: object, name: str, apart: str = r"[\s,]") -> list[str]:
    """From a list, or from one text, which is all that `-e name=value` can give."""
    words = (word.strip() for item in as_list(value) for word in re.split(apart, as_text(item, name)))
    return [word for word in words if word]


def as_choice(value: object, name: str, choices: Sequence[str]) -> str:
    text = as_text(value, name).lower()
    if text not in choices:
        raise BadSetting(name, f"is {text!r}", f"Use one of: {', '.join(choices)}.")
    return text


def as_count(value: object, name: str, least: int, most: int) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
        raise BadSetting(name, f"is {value!r}", f"Use a whole number from {least} to {most}.")
    return int(text)


def as_url(value: object, name: str) -> str:
    """A mirror's base address, without a closing slash. The value is never echoed: it may hold a password."""
    text = as_text(value, name)
    try:
        parts = urlsplit(text)
        usable = bool(parts.hostname and parts.port != 0) if parts.scheme in ("http", "https") else False
    except ValueError:
        usable = False
    if " " in text or not (usable or text.startswith("file:///")):
        raise BadSetting(name, "is not a URL", "Give an https://, http:// or file:/// address with no spaces.")
    return text.rstrip("/")


def as_sha256(value: object, name: str) -> str:
    """A digest in lower case, or empty when unset."""
    text = as_text(value, name).lower().removeprefix("sha256:")
    if text and not re.fullmatch(r"[0-9a-f]{64}", text):
        raise BadSetting(name, "is not a SHA-256 digest", "Give its 64 hexadecimal digits.")
    return text


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)
