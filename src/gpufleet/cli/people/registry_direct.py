"""What the hub's routes do, for an admin who holds a kubeconfig. It works while the hub service is down."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import users
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import registrations, tokens
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Caller, Store


class Direct:
    def __init__(self, store: Store, caller: Caller) -> None:
        self._store, self._as = store, (store, caller)
        # Without a hub, the API server's answer would name only a missing resource.
        store.settings()

    def users(self) -> Any:
        return [user.public() for user in users.listing(*self._as)]

    def add_user(self, name: str, role: str) -> Any:
        return self.add_key(users.add(*self._as, name, role).name)

    def remove_user(self, name: str) -> None:
        users.remove(*self._as, name)

    def add_key(self, name: str) -> Any:
        key = users.add_key(*self._as, name)
        return {**users.find(*self._as, name).public(), "key": key.text}

    def revoke_key(self, name: str, key_id: str) -> None:
        users.revoke_key(*self._as, name, key_id)

    def tokens(self) -> Any:
        return [token.public() for token in tokens.listing(*self._as)]

    def create_token(self, owner: str, ttl: str, description: str) -> Any:
        token, secret = tokens.create(*self._as, owner or tokens.first_admin(self._store), ttl, description)
        return {**token.public(), "token": secret.text}

    def revoke_token(self, token_id: str) -> Any:
        return tokens.revoke(*self._as, token_id).public()

    def owner_of(self, node: str) -> str:
        return next((found.owner for found in registrations.listing(*self._as) if found.name == node), "")

    def volumes_on(self, node: str) -> Any:
        return registrations.volumes_on(*self._as, node)

    def delete_node(self, name: str, release: bool) -> bool:
        return registrations.remove(*self._as, name, release, servers=True)
