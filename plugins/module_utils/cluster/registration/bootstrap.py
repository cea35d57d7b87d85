"""k3s' bootstrap tokens: one for each joining node, gone as soon as it has joined."""

import secrets
import string
from dataclasses import replace

from ...kube.objects import condition
from ...kube.paths import NODES, SYSTEM_SECRETS
from ...nodes.names import JOIN_GROUP, JOIN_LABEL
from ..policy import Object
from ..principal import Principal
from ..records import Registration, timestamp
from ..store import Store, retrying


def new_id() -> str:
    return _random(6)


def mint(store: Store, registration: Registration, ca_hash: str) -> str:
    """Make the token that the registration names. Its id is on record first, since the hub cannot list Secrets."""
    secret = _random(16)
    store.api.create(secret_object(registration, secret))
    return f"K10{ca_hash}::{registration.join_token}.{secret}"


def secret_object(registration: Registration, secret: str) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {
            "name": f"bootstrap-token-{registration.join_token}",
            "namespace": "kube-system",
            "labels": {JOIN_LABEL: registration.name},
        },
        "stringData": {
            "description": f"Lets {registration.name} join",
            "token-id": registration.join_token,
            "token-secret": secret,
            "expiration": registration.join_expires,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": JOIN_GROUP,
        },
    }


def discard(store: Store, registration: Registration) -> None:
    if registration.join_token:
        store.api.delete(SYSTEM_SECRETS, f"bootstrap-token-{registration.join_token}")


def end(store: Store, caller: Principal, registration: Registration) -> None:
    """Delete the registration's token, and forget it unless a newer one has taken its place."""

    def forget() -> None:
        current = store.get(Registration, registration.name)
        if current and current.join_token == registration.join_token:
            store.save(replace(current, join_token="", join_started="", join_expires=""))
            caller.audit("join-token.delete", registration.name)

    if registration.join_token:
        discard(store, registration)
        retrying(forget)


def is_live(registration: Registration) -> bool:
    return bool(registration.join_token) and registration.join_expires > timestamp()


def has_served(store: Store, registration: Registration) -> bool:
    """Whether the node has come up since its token was made. From then on its certificate will do."""
    ready = condition(store.api.get(NODES, registration.name), "Ready")
    return ready.get("status") == "True" and ready.get("lastTransitionTime", "") >= registration.join_started


def _random(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))
