"""The hub's REST API as a Session: each use case's request follows from its declaration."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import quote, urlencode

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import ADMIN_KUBECONFIG
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import (
    API,
    HubClient,
    HubUnreachable,
)
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Session, Streaming, UseCase

if TYPE_CHECKING:
    from ansible_collections.gpufleet.core.plugins.module_utils.kube.streams import Stream

R = TypeVar("R")


class Client:
    """`fallback` opens a node's own way to the Kubernetes API, so that its owner can pause it while the hub is down."""

    direct = False

    def __init__(self, hub: HubClient, fallback: Callable[[], Session] | None = None) -> None:
        self.hub, self._fallback = hub, fallback

    def call(self, use_case: UseCase[..., R], arguments: Mapping[str, Any]) -> R:
        try:
            return cast(R, self.hub.request(*_request(use_case, arguments)))
        except HubUnreachable as failure:
            if not (self._fallback and use_case.fallback):
                raise
            try:
                return self._fallback().call(use_case, arguments)
            except ApiUnreachable:
                raise failure from None

    def stream(self, way: Streaming[...], arguments: Mapping[str, Any]) -> "Stream":
        from ansible_collections.gpufleet.core.plugins.module_utils.kube.streams import Stream

        query = {name: value for name, value in arguments.items() if f"{{{name}}}" not in way.path}
        path = way.path.format_map({name: _segment(arguments[name]) for name in arguments.keys() - query.keys()})
        wire, address, login = self.hub.dial()
        return Stream.open(wire, f"{address}{API}{path}?{urlencode(query, doseq=True)}", login, way.protocol)

    def hub_address(self) -> str:
        return self.hub.addresses[0]


def _request(use_case: UseCase[..., Any], arguments: Mapping[str, Any]) -> tuple[str, str, object]:
    def given(place: str) -> dict[str, Any]:
        """A default is left out, since an earlier release's hub refuses a field that it does not know."""
        parameters = use_case.parameters(place)
        return {p.name: arguments[p.name] for p in parameters if arguments.get(p.name, p.default) != p.default}

    if not use_case.path or given("local"):
        raise NeedsKubeconfig
    path = use_case.path.format_map({name: _segment(value) for name, value in given("path").items()})
    query = {name: str(value).lower() if isinstance(value, bool) else value for name, value in given("query").items()}
    if query:
        path += f"?{urlencode(query, errors='replace')}"
    return use_case.method, path, given("body") if use_case.parameters("body") else None


def _segment(name: str) -> str:
    if not name.strip(". ") or "/" in name:
        raise FleetError(f"{name[:80]!r} is no name. Use letters, digits, hyphens and dots.")
    return quote(name, safe="", errors="replace")


class NeedsKubeconfig(FleetError):
    """A login outranks root's rights on a server, so sudo alone would not help one who has logged in as root."""

    def __init__(self) -> None:
        fix = f"Pass --kubeconfig with an admin's, such as a server's {ADMIN_KUBECONFIG}, which root can read."
        super().__init__(f"The hub lacks the rights for this. {fix}")
