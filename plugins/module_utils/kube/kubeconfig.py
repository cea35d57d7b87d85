"""The current context of a kubeconfig."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..base.errors import FleetError


class Context(NamedTuple):
    """`cluster` and `user` are the entries that it names. Their relative paths start at the file's folder."""

    file: Path
    cluster: dict[str, Any]
    user: dict[str, Any]

    @property
    def is_plain(self) -> bool:
        """Whether it verifies its server, and logs in with nothing but a certificate or a token."""
        others = ("exec", "auth-provider", "username")
        return not (self.cluster.get("insecure-skip-tls-verify") or any(map(self.user.get, others)))


def with_one_context(name: str, cluster: Mapping[str, Any], user: Mapping[str, Any], **context: str) -> dict[str, Any]:
    """The content of a kubeconfig."""
    entries = {"cluster": cluster, "user": user, "context": {"cluster": name, "user": name, **context}}
    lists = {f"{kind}s": [{"name": name, kind: dict(entry)}] for kind, entry in entries.items()}
    return {"apiVersion": "v1", "kind": "Config", **lists, "current-context": name}


def current_context(file: Path, config: Mapping[str, Any] | None = None) -> Context:
    content = config or _parse(file)

    def named(kind: str, name: str) -> dict[str, Any]:
        return dict({entry["name"]: entry[kind] for entry in content[f"{kind}s"]}[name])

    chosen = named("context", content["current-context"])
    context = Context(file, named("cluster", chosen["cluster"]), named("user", chosen["user"]))
    if urlsplit(context.cluster["server"]).scheme != "https":
        raise FleetError(f"The kubeconfig {file} names a server without TLS. Use an https:// address.")
    return context


@contextmanager
def explaining_faults(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FleetError(f"The kubeconfig {file} cannot be used: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        # A parser's message would quote the file, which may hold a key.
        raise FleetError(f"{file} is not a complete kubeconfig. Check it with `kubectl version`.") from None


def _parse(file: Path) -> Any:

    from ..base import safe_yaml

    return safe_yaml.load(file.read_bytes(), file)
