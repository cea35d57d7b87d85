"""From a credential to its Principal. Only hashes are stored. sessions.py does the same for a browser's cookie."""

import hmac

from ...base.errors import Denied
from ...base.node_names import derive
from ...nodes.access.credentials import Credential, digest
from ..principal import NODE, TOKEN, Principal
from ..records import Registration, Token, User
from ..store import Store

NEW_TOKEN = "Make a new one with `gpufleet node token create`."


def by_access_key(store: Store, key: Credential, source: str = "") -> Principal:
    user = store.get(User, key.user)
    if not user or not hmac.compare_digest(user.keys.get(key.id, {}).get("hash", ""), digest(key.secret)):
        raise Denied(401, "key_unknown", "The hub does not know this access key, or it was revoked. Ask for a new one.")
    if key.id not in user.live_keys:
        fix = "Run `gpufleet login --sso`." if user.subject else "Ask an admin for a new one."
        raise Denied(401, "key_expired", f"This access key has reached its end. {fix}")
    return Principal.of(user, source, key.id)


def by_machine_key(store: Store, credential: str, source: str = "") -> Principal:
    key, _, name = credential.partition("@")
    found = store.get(Registration, name) if name == derive(name) else None
    if not found or not hmac.compare_digest(found.machine_key_hash, digest(key)):
        raise Denied(401, "node_unknown", "The hub does not know this machine. Install it again, with a new token.")
    return Principal(NODE, name, source)


def by_token(store: Store, presented: Credential, source: str = "") -> Principal:
    token = store.get(Token, presented.id)
    if not token or not hmac.compare_digest(token.secret_hash, digest(presented.secret)):
        raise Denied(401, "token_unknown", f"The hub does not know this registration token. {NEW_TOKEN}")
    return Principal(TOKEN, token.name, source, token=token)
