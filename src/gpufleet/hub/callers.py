"""What routes depend on: the store, who is calling, and the node that a path names."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import users
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import ADMIN, NODE, Registration, Token
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import registrations, tokens
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Caller, Denied, Store
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import credentials
from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from .connections import signed_in
from .limits import Guesses

T = TypeVar("T")
_BEARER = HTTPBearer(auto_error=False, description="An access key, a node's credential, or a registration token.")


def source(request: Request) -> str:
    return request.client.host.removeprefix("::ffff:") if request.client else ""


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def _presented(header: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]) -> str:
    if not header:
        raise Denied(401, "no_credential", "This needs an access key. Run `gpufleet login`.")
    return header.credentials


TheStore = Annotated[Store, Depends(_store)]
_Presented = Annotated[str, Depends(_presented)]


def _caller(request: Request, store: TheStore, text: _Presented) -> Caller:
    if text.startswith(credentials.MACHINE):
        target = text.partition("@")[2][:80]
        node = limited(request, f"node {target}", text, lambda: registrations.authenticate(store, text))
        caller = Caller(NODE, node.name, source(request))
    else:
        caller = by_key(request, store, text)
    request.state.caller = caller
    return caller


def by_key(request: Request, store: Store, text: str) -> Caller:
    """Leaves the key's id in `request.state.key_id`."""
    key = _parsed(request, credentials.parse_key, text)
    user = limited(request, key.id, text, lambda: users.authenticate(store, key))
    request.state.key_id = key.id
    return Caller.of(user, source(request))


TheCaller = Annotated[Caller, Depends(_caller)]


async def admin(caller: TheCaller) -> Caller:
    """As a dependency it refuses others before their request's fields are looked at."""
    caller.require(ADMIN)
    return caller


TheAdmin = Annotated[Caller, Depends(admin)]


def _node(name: str, store: TheStore, caller: TheCaller) -> Registration:
    return registrations.find(store, caller, name)


def _token(request: Request, store: TheStore, text: _Presented) -> Token:
    presented = _parsed(request, credentials.parse_token, text)
    return limited(request, presented.id, text, lambda: tokens.authenticate(store, presented))


# The registration of the path's {name}. Another owner's, or for a node any other, is not found.
TheNode = Annotated[Registration, Depends(_node)]
TheToken = Annotated[Token, Depends(_token)]


def _parsed(request: Request, parse: Callable[[str], credentials.Credential], text: str) -> credentials.Credential:
    try:
        return parse(text)
    except credentials.BadCredential as error:
        refusal = Denied(401, "malformed_credential", str(error))

    def fail() -> credentials.Credential:
        raise refusal

    return limited(request, "malformed", text, fail)


def limited(request: Request, target: str, text: str, check: Callable[[], T]) -> T:
    guesses: Guesses = request.app.state.guesses
    found = guesses.attempt(source(request), target, text, check)
    signed_in(request, target)
    return found
