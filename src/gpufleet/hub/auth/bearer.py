"""Who sent a request, by its Authorization header, and what they may do."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.settings import KEY_PREFIX
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import authenticators
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import ADMIN, TOKEN, Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.rights import RIGHTS
from fastapi import Depends, Request, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from ..connections import signed_in
from ..limits import Guesses

T = TypeVar("T")
R = TypeVar("R")
_BEARER = HTTPBearer(auto_error=False, description="An access key, a node's credential, or a registration token.")


def context(request: Request, principal: Principal) -> Context:
    state = request.app.state
    return Context(state.store.api, principal, direct=False, cache=state.cache, data=state.data)


def authenticator(action: str) -> Callable[..., Context]:
    """The dependency that gives the caller's Context. A registration token is read where it is of use, and only it."""
    return _machine_with_token if action in RIGHTS[TOKEN] else _user_or_node


def allowed(action: str) -> Any:
    """For a route that is written by hand: the dependency that gives the Context of a caller who has this right."""

    async def check(ctx: Annotated[Context, Depends(authenticator(action))]) -> Context:
        ctx.require(action)
        return ctx

    return Security(check, scopes=[action])


def by_key(request: Request, text: str) -> Principal:
    key = _parsed(request, credentials.parse_key, text)
    return limited(request, key.id, text, authenticators.by_access_key, key)


def limited(request: Request, target: str, text: str, authenticate: Callable[[Store, T, str], R], credential: T) -> R:
    """A failure counts as a guess at `target`. `text` is the credential as it came."""
    guesses: Guesses = request.app.state.guesses
    address = source(request)
    found = guesses.attempt(address, target, text, lambda: authenticate(request.app.state.store, credential, address))
    signed_in(request, target)
    return found


def source(request: Request) -> str:
    return request.client.host.removeprefix("::ffff:") if request.client else ""


async def _presented(header: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]) -> str:
    if not header:
        raise Denied(401, "no_credential", "This needs an access key. Run `gpufleet login`.")
    return header.credentials


def _user_or_node(request: Request, text: Annotated[str, Depends(_presented)]) -> Context:
    if text.startswith(credentials.MACHINE):
        caller = limited(request, f"node {text.partition('@')[2][:80]}", text, authenticators.by_machine_key, text)
    else:
        caller = by_key(request, text)
    request.state.caller = caller
    return context(request, caller)


def by_data_key(request: Request, text: Annotated[str, Depends(_presented)]) -> Context:
    """Another server, the worker, or an admin with a kubeconfig. Only the data's routes take this key."""

    def check(_: Store, key: str, address: str) -> Principal:
        if not (request.app.state.data and request.app.state.data.knows(key)):
            raise Denied(401, "key_unknown", "This needs the servers' own key, which an admin's kubeconfig can read.")
        return Principal(ADMIN, "(data key)", address)

    return context(request, limited(request, "data key", text, check, text))


def by_login_or_data_key(request: Request, text: Annotated[str, Depends(_presented)]) -> Context:
    return (by_data_key if text.startswith(KEY_PREFIX) else _user_or_node)(request, text)


def _machine_with_token(request: Request, text: Annotated[str, Depends(_presented)]) -> Context:
    token = _parsed(request, credentials.parse_token, text)
    return context(request, limited(request, token.id, text, authenticators.by_token, token))


def _parsed(request: Request, parse: Callable[[str], credentials.Credential], text: str) -> credentials.Credential:
    try:
        return parse(text)
    except credentials.BadCredential as error:
        refusal = Denied(401, "malformed_credential", str(error))

    def fail() -> credentials.Credential:
        raise refusal

    guesses: Guesses = request.app.state.guesses
    return guesses.attempt(source(request), "malformed", text, fail)
