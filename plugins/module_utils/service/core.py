"""How a use case is declared and called. Commands import this as they start, so it imports nothing heavy."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

from ..base import audit
from ..base.errors import Denied
from ..base.node_names import derive
from ..cluster.principal import NODE, Principal
from ..kube.client import KubeClient
from ..kube.errors import Forbidden, NotFound
from .rights import ANY, OWN, RIGHTS, Scope, forbidden

if TYPE_CHECKING:
    from ..cluster.records import Owned
    from ..cluster.store import Store
    from ..kube.rehearsal import Rehearsal
    from ..kube.streams import Stream

P = ParamSpec("P")
R = TypeVar("R")
_OF_A_NODE = ("/nodes/{name}", "/registrations/{name}")
# Each kubectl command uses this right, and changes nothing that an admin would look for.
_OWN_TOKENS = "account.use"


class Session(Protocol):
    """Where use cases run: a Context runs them in this process, and the REST client in the hub."""

    @property
    def direct(self) -> bool:
        """Whether it has a kubeconfig's rights. The hub's are narrow, and it leaves some changes to the worker."""

    def call(self, use_case: UseCase[..., R], arguments: Mapping[str, Any]) -> R: ...

    def stream(self, way: Streaming[...], arguments: Mapping[str, Any]) -> Stream: ...

    def hub_address(self) -> str:
        """One at which a browser finds the hub."""


@dataclass(frozen=True)
class Context:
    """A cluster, and the principal for whom a use case acts on it. `cache` and `data` are the hub's own."""

    api: KubeClient
    principal: Principal
    direct: bool = True
    cache: Any = field(default=None, repr=False)
    is_rehearsal: bool = False
    data: Any = field(default=None, repr=False)

    @classmethod
    def open(cls, kubeconfig: Path, source: str = "kubeconfig", timeout: float = 30) -> Context:
        return cls(KubeClient(kubeconfig, timeout), Principal.with_kubeconfig(source))

    @cached_property
    def store(self) -> Store:
        from ..cluster.store import Store

        return Store(self.api)

    def rehearsing(self, dry_run: bool = True) -> Context:
        """With `dry_run`, one that writes nothing and keeps no audit log. It goes on with a rehearsal under way."""
        from ..kube.rehearsal import Rehearsal

        return replace(self, api=Rehearsal(self.api), is_rehearsal=True) if dry_run and not self.is_rehearsal else self

    def take_diffs(self) -> list[dict[str, str]]:
        """Of a rehearsal, since the last call."""
        return cast("Rehearsal", self.api).take_diffs()

    def hub_address(self) -> str:
        return self.store.settings().addresses[0]

    def call(self, use_case: UseCase[..., R], arguments: Mapping[str, Any]) -> R:
        use_case.authorize(self, arguments)
        try:
            return self.run(use_case, arguments)
        except NotFound:
            # In a cluster without a hub the API server names only a missing resource, and this names the cause.
            with suppress(Forbidden):
                self.store.settings()
            raise

    def run(self, use_case: UseCase[..., R], arguments: Mapping[str, Any]) -> R:
        """For a caller who has the right. A use case that writes and tells nothing of it gets a plain audit entry."""
        if self.is_rehearsal or audit.TRAIL.get() or use_case.action == _OWN_TOKENS or use_case.method == "GET":
            return use_case.function(self, **arguments)
        with audit.following(audit.Trail(self._keep)) as trail:
            details: dict[str, bool] | None = {"failed": True}
            try:
                result = use_case.function(self, **arguments)
                details = None if isinstance(result, dict) and result.get("changed") is False else {}
                return result
            finally:
                if trail.has_written and not trail.has_told and details is not None:
                    self.audit(use_case.name, use_case.subject(arguments), **details)

    def stream(self, way: Streaming[...], arguments: Mapping[str, Any]) -> Stream:
        self.require(way.action)
        return way.function(self, **arguments)

    def scope(self, action: str) -> Scope | None:
        return RIGHTS.get(self.principal.role, {}).get(action)

    def may(self, action: str, record: Owned | None = None) -> bool:
        """To that record, or without one to anything at all."""
        scope = self.scope(action)
        return scope is not None and (scope is ANY or record is None or self.principal.owns(record))

    def may_use(self, pool: str, action: str) -> bool:
        return self.scope(action) is ANY or pool in self.principal.pools

    def require(self, action: str, scope: Scope = OWN) -> None:
        if self.scope(action) not in (ANY, scope):
            raise forbidden(action, scope)

    def audit(self, action: str, subject: str, **details: Any) -> None:
        """Tell of a change, in this machine's journal and in the cluster's log. No detail may be secret."""
        if not self.is_rehearsal:
            with audit.following(audit.TRAIL.get() or audit.Trail(self._keep)):
                self.principal.audit(action, subject, **details)

    def _keep(self, *entry: Any) -> None:
        from ..cluster import audit_log

        audit_log.append(self.api, *entry)


@dataclass(frozen=True)
class UseCase(Generic[P, R]):
    """A function with its right and its route. It is called with a Session in place of the function's Context."""

    function: Callable[Concatenate[Context, P], R]
    action: str
    method: str
    path: str
    status: int
    query: tuple[str, ...]
    local: tuple[str, ...]
    fallback: bool

    def __call__(self, session: Session, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return session.call(self, self.signature.bind(*args, **kwargs).arguments)

    @cached_property
    def signature(self) -> inspect.Signature:
        """Without the Context."""
        return inspect.Signature(list(inspect.signature(self.function).parameters.values())[1:])

    @property
    def name(self) -> str:
        return f"{self.function.__module__.rpartition('.')[2]}.{self.function.__name__}"

    def subject(self, arguments: Mapping[str, Any]) -> str:
        """Only what names the object, since any other argument may be a secret."""
        keys = dict.fromkeys([*re.findall(r"{(\w+)}", self.path), "name"])
        return "/".join(str(arguments[key]) for key in keys if arguments.get(key))

    def parameters(self, place: str) -> list[inspect.Parameter]:
        """Those in a request's `path`, `query` or `body`, or the `local` ones that it cannot hold."""
        return [each for name, each in self.signature.parameters.items() if self._place(name) == place]

    def authorize(self, ctx: Context, arguments: Mapping[str, Any]) -> None:
        """Of the arguments it needs only the path's, so the hub refuses before it looks at a request's fields."""
        ctx.require(self.action)
        if ctx.scope(self.action) is OWN and self.path.startswith(_OF_A_NODE) and not _owns(ctx, arguments["name"]):
            raise no_such_node(arguments["name"])

    def _place(self, name: str) -> str:
        if name in self.local:
            return "local"
        if name in re.findall(r"{(\w+)}", self.path):
            return "path"
        return "query" if name in self.query or self.method in ("GET", "DELETE") else "body"


def use_case(
    action: str,
    route: str = "",
    *,
    status: int = 200,
    query: tuple[str, ...] = (),
    local: tuple[str, ...] = (),
    fallback: bool = False,
) -> Callable[[Callable[Concatenate[Context, P], R]], UseCase[P, R]]:
    """Declare a use case. The hub builds its route from this, and the REST client its request.

    `action` is one of rights.py. `route` is a method and a path below /api/v1; without one it needs a kubeconfig, as
    the `local` parameters do. The others are the path's, then the query of a GET or DELETE or those in `query`, and
    else the body's. With `fallback`, a node runs it with its kubelet's credential while the hub is unreachable.

    The docstring describes the route, and the return type is its answer's model.
    """
    method, _, path = route.partition(" ")
    return lambda function: UseCase(function, action, method, path, status, query, local, fallback)


@dataclass(frozen=True)
class Streaming(Generic[P]):
    """A use case that opens a stream into a pod. The hub relays it as a websocket of the same protocol."""

    function: Callable[Concatenate[Context, P], Stream]
    action: str
    path: str
    protocol: str

    def __call__(self, session: Session, /, *args: P.args, **kwargs: P.kwargs) -> Stream:
        _, *arguments = inspect.signature(self.function).bind(session, *args, **kwargs).arguments.items()
        return session.stream(self, dict(arguments))


def streaming(
    action: str, path: str, protocol: str
) -> Callable[[Callable[Concatenate[Context, P], Stream]], Streaming[P]]:
    """The parameters that the path lacks are the query's."""
    return lambda function: Streaming(function, action, path, protocol)


def no_such_node(name: str) -> Denied:
    return Denied(404, "not_found", f"There is no node {name[:80]!r} that you may see. See `gpufleet node list`.")


def _owns(ctx: Context, node: str) -> bool:
    from ..cluster.records import Registration

    if ctx.principal.role == NODE:
        return ctx.principal.name == node
    found = ctx.store.get(Registration, node) if node == derive(node) else None
    return found is not None and ctx.principal.owns(found)
