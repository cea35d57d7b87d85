"""A machine's HTTP proxy. The runtime role stores it, and every download, pip, apt, dnf and k3s take it from there."""

import ipaddress
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ...base.values import BadSetting, as_text, as_words
from . import stored

CONFIG = "/etc/gpufleet/proxy.json"
FORMAT = 1
URL_SETTING, BYPASS_SETTING = "gpufleet_proxy", "gpufleet_no_proxy"
LOCAL = ("localhost", "127.0.0.1", "127.0.0.0/8", "::1", ".svc", ".cluster.local")
_SOURCES = ("etc/apt/sources.list", "etc/apt/sources.list.d/*", "etc/yum.repos.d/*")
_NAME = r"\.?([a-z0-9_][a-z0-9_-]*\.)*[a-z_][a-z0-9_-]*"


@dataclass(frozen=True)
class Proxy:
    """An empty `url` means none. `no_proxy` is what the user listed, and `cluster` the ranges and the servers."""

    url: str = ""
    no_proxy: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()

    @property
    def login(self) -> str:
        return self.url.removeprefix("http://").rpartition("@")[0]

    @property
    def bypass(self) -> list[str]:
        return list(dict.fromkeys((*LOCAL, *self.cluster, *self.no_proxy)))

    def bypasses(self, host: str) -> bool:
        """A name stands for its subdomains too, and with a leading dot for those alone."""
        host = host.lower().removesuffix(".")
        for entry in self.bypass:
            if host == entry or host.endswith(f".{entry.removeprefix('.')}"):
                return True
            with suppress(ValueError):
                if ipaddress.ip_address(host) in ipaddress.ip_network(entry):
                    return True
        return False

    def environment(self, hosts: Iterable[str] = ()) -> dict[str, str]:
        """apt and older curls know no ranges, so those of `hosts` that lie in one are listed by themselves."""
        if not self.url:
            return {}
        bypass = ",".join(dict.fromkeys((*self.bypass, *filter(self.bypasses, hosts))))
        values = {"http_proxy": self.url, "https_proxy": self.url, "no_proxy": bypass}
        return {**values, **{name.upper(): value for name, value in values.items()}}

    def hide(self, text: str) -> str:
        """For what a program printed."""
        for form in (self.login, unquote(self.login)) if self.login else ():
            text = text.replace(f"{form}@", "")
        return text

    def to_text(self) -> str:
        return json.dumps({"version": FORMAT, **asdict(self)}, indent=1) + "\n"


def load(root: Path = Path("/")) -> Proxy:
    """Only root can read it. Anyone else has the usual environment variables."""
    fix = f"Set {URL_SETTING}, and run the site playbook or prepare."
    try:
        return stored.read(root / CONFIG.lstrip("/"), FORMAT, _proxy, fix) or Proxy()
    except stored.Damaged as error:
        if isinstance(error.__cause__, PermissionError):
            return Proxy()
        raise


def _proxy(data: dict[str, Any]) -> Proxy:
    stored.shaped(data, {"url": str, "no_proxy": [str], "cluster": [str]})
    return Proxy(parse_url(data["url"]), parse_bypass(data["no_proxy"]), parse_bypass(data["cluster"]))


def repository_hosts(root: Path) -> list[str]:
    """The hosts in the package manager's sources."""
    found: list[str] = []
    for file in (file for pattern in _SOURCES for file in sorted(root.glob(pattern))):
        with suppress(OSError):
            found += re.findall(r"https?://(?:[^/\s]*@)?([0-9.]+)\b", file.read_text(errors="replace"))
    return found


def parse_url(value: object, name: str = URL_SETTING) -> str:
    """With the login percent-encoded, however it was typed. The value is never echoed."""
    text = as_text(value, name)
    if not text:
        return ""
    scheme = re.match(r"([A-Za-z0-9]+)://", text)
    if scheme and scheme[1].lower() != "http":
        fix = "Give the proxy's http:// address. It carries HTTPS too, still encrypted."
        raise BadSetting(name, "is not an http:// address", fix)
    login, _, address = text[scheme.end() if scheme else 0 :].rpartition("@")
    found = re.fullmatch(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\]):([0-9]{1,5})/?", address.lower())
    if not found or not 0 < int(found[2]) < 65536:
        fix = 'Give a host and a port, as in http://proxy.example.org:3128, or "" for no proxy.'
        raise BadSetting(name, "is not a proxy's address", fix)
    encoded = ":".join(quote(unquote(part), safe="") for part in login.split(":", 1))
    return f"http://{encoded}{'@' if login else ''}{found[1]}:{int(found[2])}"


def parse_bypass(value: object, name: str = BYPASS_SETTING) -> tuple[str, ...]:
    words = as_words(value, name)
    for word in (word for word in words if not as_entry(word)):
        fix = "List names, addresses and ranges, as in .example.org,192.0.2.0/24, with no scheme, port or *."
        raise BadSetting(name, f"has the entry {word.rpartition('@')[2]!r}", fix)
    return tuple(dict.fromkeys(map(as_entry, words)))


def as_entry(word: str) -> str:
    """In the form that all programs read alike, or empty if there is none."""
    word = re.sub(r"^\*\.", ".", word.strip().lower()).removesuffix(".")
    try:
        network = ipaddress.ip_network(word.strip("[]"), strict=False)
    except ValueError:
        return word if re.fullmatch(_NAME, word) else ""
    return str(network.network_address if network.num_addresses == 1 else network)
