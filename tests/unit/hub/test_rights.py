"""Every route, for every kind of principal, against the table of rights."""

import re
from dataclasses import replace
from functools import wraps

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import sessions
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration, User
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.service import tokens
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users
from ansible_collections.gpufleet.core.plugins.module_utils.service.rights import OWN, RIGHTS
from fastapi.testclient import TestClient

from gpufleet.hub.app import create_app
from gpufleet.hub.limits import Guesses
from gpufleet.hub.routes import API, use_cases

PUBLIC = {"GET /healthz", "GET /installer"}
# By the name of each, its role, and whether the node in the path is its own.
PRINCIPALS = {
    "admin": ("admin", False),
    "its owner": ("owner", True),
    "another owner": ("owner", False),
    "a viewer": ("viewer", False),
    "a member": ("member", False),
    "the node": ("node", True),
    "another node": ("node", False),
    "token": ("token", False),
    "session": (None, False),
    "stranger": (None, False),
}
_ANY_NODE = {"GET /me", "GET /hub", "GET /tunnel", "GET /nodes", "GET /registrations"}
_OWN_NODE = {
    *("GET /nodes/{name}", "DELETE /nodes/{name}", "GET /nodes/{name}/volumes"),
    *("POST /nodes/{name}/pause", "POST /nodes/{name}/resume", "POST /nodes/{name}/evict"),
    *("GET /registrations/{name}", "PATCH /registrations/{name}", "DELETE /registrations/{name}/bootstrap-token"),
}
_ANY_USER = {
    *_ANY_NODE,
    *("DELETE /users/{name}/keys/{key_id}", "POST /sign-in-links", "GET /pools", "GET /usage", "GET /usage.csv"),
    *("GET /me/account", "GET /me/kubernetes", "POST /me/kubernetes/tokens"),
    *(f"POST /pools/{{pool}}/data/{end}" for end in ("sizes", "blobs", "read")),
    *("GET /jobs", "GET /pools/{pool}/jobs/{name}/log", "POST /pools/{pool}/jobs/{name}/cancel"),
    *(f"{method} /pools/{{pool}}/jobs/{{name}}" for method in ("PUT", "GET", "DELETE")),
    *(f"{method} /pools/{{pool}}/vms/{{name}}" for method in ("PUT", "GET", "DELETE")),
    *(f"POST /pools/{{pool}}/vms/{{name}}/{end}" for end in ("stop", "start", "extend")),
    *("GET /vms", "GET /pools/{pool}/vms/{name}/console-login"),
}
_ANY_OWNER = {*_ANY_USER, "GET /tokens", "POST /tokens", "DELETE /tokens/{token_id}"}
_NOT_VIEWED = {
    "GET /users",
    "GET /ssh-keys",
    "GET /sso",
    "GET /audit",
    "GET /users/{name}/shared-credentials",
    "GET /tokens",
    "GET /directory",
}
# Written apart from the table, so that no row grows unnoticed.
REACHED = {
    "its owner": _ANY_OWNER | _OWN_NODE,
    "another owner": _ANY_OWNER,
    "a member": _ANY_USER,
    "the node": _ANY_NODE | _OWN_NODE,
    "another node": _ANY_NODE,
    "token": {"POST /registrations", "POST /registrations/preview"},
    "session": set(),
    "stranger": set(),
}


@pytest.fixture
def app(store, monkeypatch):
    """Its use cases do nothing, so that one request cannot change the answer to the next."""
    idle = [replace(each, function=wraps(each.function)(lambda *_, **__: None)) for each in use_cases.declared()]
    monkeypatch.setattr(use_cases, "declared", lambda: idle)
    monkeypatch.setattr("gpufleet.hub.routes.API", [use_cases.router(), *API[1:]])
    return create_app(store.api)


@pytest.fixture
def bearers(store, admin):
    made = {"stranger": "", "token": tokens.create(admin)["token"]}
    for title, user in (("admin", "root"), ("its owner", "ann"), ("another owner", "bob")):
        made[title] = users.add_key(admin, user)["key"]
    for role in ("viewer", "member"):
        made[f"a {role}"] = users.add_key(admin, store.save(User(name=role, role=role)).name)["key"]
    for title, name, user in (("the node", "ws", "ann"), ("another node", "other", "bob")):
        key, owner_id = credentials.new_machine_key(), store.get(User, user).identity
        store.save(Registration(name=name, owner=user, owner_id=owner_id, machine_key_hash=credentials.digest(key)))
        made[title] = credentials.machine_credential(key, name)
    key_id = credentials.parse_key(made["admin"]).id
    return made | {"session": sessions.issue(store, admin.principal, sessions.SESSION, "root", key_id).text}


def routes(app):
    """Each with the action that it asks for."""
    for path, methods in app.openapi()["paths"].items():
        for method, route in methods.items():
            if f"{method.upper()} {path}" not in PUBLIC:
                ((action,),) = route["security"][0].values()
                yield method.upper(), path.removeprefix("/api/v1"), action


def expected(principal, path, action):
    role, owns = PRINCIPALS[principal]
    # A token is read only where it is of use, and nothing else is read there.
    if not role or (role == "token") != (action in RIGHTS["token"]):
        return 401
    if action not in RIGHTS[role]:
        return 403
    of_a_node = re.match(r"/(nodes|registrations)/\{name\}", path)
    return 404 if RIGHTS[role][action] is OWN and of_a_node and not owns else "passed"


def test_every_route_answers_every_principal_as_the_table_says(app, bearers):
    reached = {principal: set() for principal in PRINCIPALS}
    with TestClient(app, raise_server_exceptions=False) as client:
        for method, path, action in routes(app):
            for principal, bearer in bearers.items():
                app.state.guesses = Guesses()
                headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
                if principal == "session":
                    headers["Cookie"] = f"__Host-gpufleet={bearer}"
                # The field shows that rights come first: only those who pass are told that it is wrong.
                address = "/api/v1" + re.sub(r"\{\w+\}", "ws", path)
                answer = client.request(method, address, headers=headers, json={"no_such_field": 1})
                refused = answer.status_code in (401, 403) or (answer.is_error and answer.json()["code"] == "not_found")
                found = answer.status_code if refused else "passed"
                assert found == expected(principal, path, action), (principal, method, path, answer.text)
                if not refused:
                    reached[principal].add(f"{method} {path}")
    assert reached.pop("admin") == {f"{method} {path}" for method, path, _ in routes(app)} - REACHED["token"]
    readable = {f"GET {path}" for method, path, _ in routes(app) if method == "GET"}
    assert reached.pop("a viewer") == _ANY_USER | (readable - _NOT_VIEWED)
    assert reached == REACHED


def test_every_use_case_asks_for_a_right_that_some_role_has():
    assert {each.action for each in use_cases.declared()} <= {action for row in RIGHTS.values() for action in row}
