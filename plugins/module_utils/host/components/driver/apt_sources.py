"""Reading apt's sources in both formats, and writing the newer one."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ...engine.distribution import Distribution
from ...engine.system import Host
from ...engine.systemd import HEADER

MAIN_LIST = "/etc/apt/sources.list"
FOLDER = "/etc/apt/sources.list.d"
OWN_PREFIX = f"{FOLDER}/gpufleet-"
_LISTS = "/var/lib/apt/lists"
_SYSTEM_FILES = (MAIN_LIST, f"{FOLDER}/debian.sources", f"{FOLDER}/ubuntu.sources")
_LONG_NAMES = {"arch": "architectures", "lang": "languages", "target": "targets"}
_SWITCHED_OFF = ("no", "false", "without", "off", "disable", "0")


@dataclass(frozen=True)
class Source:
    """One suite at one address. `options` has the field names of the deb822 format, in lower case."""

    uri: str
    suite: str
    components: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    path: str = ""


def read_sources(host: Host) -> list[Source]:
    """The enabled sources of binary packages, but for gpufleet's own."""
    found: list[Source] = []
    for path in (MAIN_LIST, *(f"{FOLDER}/{name}" for name in host.names(FOLDER))):
        if path.endswith((".list", ".sources")) and not path.startswith(OWN_PREFIX):
            parse = _one_line_sources if path.endswith(".list") else _deb822_sources
            found += (replace(source, path=path) for source in parse(host.read(path) or ""))
    return found


def location(uri: str, system: Distribution) -> str:
    """What apt compares: it takes two addresses that differ in scheme or login for one repository."""
    return re.sub(r"^[^:]+:/*([^/]*@)?", "", uri.replace("$(ARCH)", system.architecture)).rstrip("/")


def missing_components(host: Host, system: Distribution, wanted: Iterable[str]) -> list[Source]:
    """Sources that add components to the distribution's own archives.

    Each copies the options of the source that it extends, since apt refuses a repository with two sets of them.
    """
    sources = read_sources(host)
    names = (system.codename, "stable", "oldstable")
    suites = {f"{name}{suffix}" for name in names for suffix in ("", "-updates", "-security")}
    candidates = [s for s in sources if s.suite in suites and "main" in s.components and not s.uri.startswith("cdrom:")]
    archives = [source for source in candidates if _is_archive(host, system, source)]
    additions: dict[tuple[str, str], Source] = {}
    for source in archives or [source for source in candidates if source.suite.startswith(system.codename)]:
        key = (location(source.uri, system), source.suite)
        present = {name for s in sources if (location(s.uri, system), s.suite) == key for name in s.components}
        if absent := tuple(name for name in wanted if name not in present):
            additions.setdefault(key, replace(source, components=absent))
    return list(additions.values())


def render(sources: Iterable[Source]) -> str:
    def stanza(source: Source) -> str:
        fields = {"Types": "deb", "URIs": source.uri, "Suites": source.suite, "Components": " ".join(source.components)}
        fields.update((name.title(), value) for name, value in source.options)
        return "".join(f"{name}: {value}\n".replace(": \n", ":\n", 1) for name, value in fields.items() if value)

    return HEADER + "\n".join(stanza(source) for source in sources)


def _is_archive(host: Host, system: Distribution, source: Source) -> bool:
    """Vendors also publish `trixie main`. What apt last fetched tells them apart; before that, the key does."""
    stem = f"{location(source.uri, system)}/dists/{source.suite}/".replace("_", "%5f").replace("/", "_")
    release = host.read(f"{_LISTS}/{stem}InRelease") or host.read(f"{_LISTS}/{stem}Release")
    if release:
        return bool(re.search(r"^Components:.*\b(non-free|restricted)\b", release, re.MULTILINE))
    key = dict(source.options).get("signed-by", "")
    return f"{system.family}-archive" in key or (not key and source.path in _SYSTEM_FILES)


def _one_line_sources(text: str) -> Iterator[Source]:
    for line in text.splitlines():
        match = re.fullmatch(r"deb\s+(?:\[([^\]]*)\]\s*)?(\S+)\s+(\S+)(.*)", line.partition("#")[0].strip())
        if match:
            options = (re.fullmatch(r"([\w-]+?)([+-]?)=(.*)", word) for word in (match[1] or "").split())
            fields = tuple(_as_field(*option.groups()) for option in options if option)
            yield Source(match[2], match[3], tuple(match[4].split()), fields)


def _as_field(name: str, sign: str, value: str) -> tuple[str, str]:
    suffix = {"+": "-add", "-": "-remove", "": ""}[sign]
    return _LONG_NAMES.get(name, name) + suffix, value.replace(",", " ")


def _deb822_sources(text: str) -> Iterator[Source]:
    lines = (line.rstrip() for line in text.splitlines() if not line.startswith("#"))
    for stanza in re.split(r"\n{2,}", "\n".join(lines)):
        pairs = re.findall(r"^([\w-]+):[ \t]*(.*(?:\n[ \t].*)*)", stanza, re.MULTILINE)
        fields = {name.lower(): value for name, value in pairs}
        types, uris, suites, components = (fields.pop(n, "").split() for n in ("types", "uris", "suites", "components"))
        if "deb" in types and fields.pop("enabled", "").lower() not in _SWITCHED_OFF:
            options = tuple(item for item in fields.items() if not item[0].startswith("x-"))
            yield from (Source(uri, suite, tuple(components), options) for uri in uris for suite in suites)
