"""Users and their access keys."""

from typing import Any, Literal

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import users
from fastapi import APIRouter
from pydantic import BaseModel

from ..callers import TheCaller, TheStore
from .shapes import Asked

router = APIRouter(tags=["users"])


class Identity(BaseModel):
    name: str
    role: Literal["admin", "owner", "node"]


class Key(BaseModel):
    id: str
    created: str


class User(Identity):
    created: str
    created_by: str
    keys: list[Key]


class UserWithKey(User):
    key: str


class NewUser(Asked):
    name: str
    role: str = "owner"


@router.get("/me", response_model=Identity)
def who_am_i(caller: TheCaller) -> Any:
    """The caller's name and role."""
    return {"name": caller.name, "role": caller.role}


@router.get("/users", response_model=list[User])
def list_users(store: TheStore, caller: TheCaller) -> Any:
    """Every user, with the ids of their keys."""
    return [user.public() for user in users.listing(store, caller)]


@router.post("/users", status_code=201, response_model=UserWithKey)
def add_user(body: NewUser, store: TheStore, caller: TheCaller) -> Any:
    """The answer holds the user's first key, which is never shown again."""
    return add_key(users.add(store, caller, body.name, body.role).name, store, caller)


@router.delete("/users/{name}", status_code=204)
def remove_user(name: str, store: TheStore, caller: TheCaller) -> None:
    """Remove a user who owns no node, with their keys and unused tokens."""
    users.remove(store, caller, name)


@router.post("/users/{name}/keys", status_code=201, response_model=UserWithKey)
def add_key(name: str, store: TheStore, caller: TheCaller) -> Any:
    """The answer holds the new key, which is never shown again."""
    key = users.add_key(store, caller, name)
    return {**users.find(store, caller, name).public(), "key": key.text}


@router.delete("/users/{name}/keys/{key_id}", status_code=204)
def revoke_key(name: str, key_id: str, store: TheStore, caller: TheCaller) -> None:
    """An owner may revoke their own."""
    users.revoke_key(store, caller, name, key_id)
