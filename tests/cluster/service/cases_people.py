"""Users, tokens and registrations."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials, tunnels
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools, registrations, removal, tokens
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import (
    account,
    audit_log,
    shared_credentials,
    ssh_keys,
    sso,
    users,
)

from lab.plane_hub import OPERATOR

from .parity import case


@case(users.whoami, users.listing, users.add, users.add_key, users.revoke_key, users.remove, users.create_link)
def a_user_from_invitation_to_removal(session, hub, name):
    assert users.whoami(session)["role"] == "admin"
    first = users.add(session, name.upper())["keys"][0]
    with pytest.raises(Denied, match="already"):
        users.add(session, name)
    assert len(users.add_key(session, name)["keys"]) == 2
    users.revoke_key(session, name, first["id"])
    assert [len(user["keys"]) for user in users.listing(session) if user["name"] == name] == [1]
    users.remove(session, name)
    with pytest.raises(Denied, match="no user"):
        users.remove(session, name)
    assert users.create_link(session)["user"] == "admin"


@case(
    *(users.change, account.read, account.kube_access, account.kube_token),
    *(shared_credentials.listing, pools.submit_retire, ssh_keys.listing, sso.show, sso.link, audit_log.listing),
    varying=("token",),
)
def a_member_joins_a_pool_that_has_a_shared_kubeconfig(session, hub, name):
    pools.put(operator := Context(hub.store.api, OPERATOR), name, {})
    pools.kubeconfig(operator, name)
    key = users.add(session, name, "member")["key"]
    with pytest.raises(Denied, match="in no pool"):
        account.kube_token(session.bearing(key))
    assert users.change(session, name, pools=[name]) == account.read(session.bearing(key))
    assert account.kube_token(session.bearing(key))["cluster"] == account.kube_access(session.bearing(key))["cluster"]
    assert [held["kind"] for held in shared_credentials.listing(session, name)] == ["pool-kubeconfig", "pool-secrets"]
    assert ssh_keys.listing(session) == {"shared": True, "keys": []}
    assert sso.show(session) == {"enabled": False, "redirect_uris": [f"https://{hub.address}/sso/callback"]}
    with pytest.raises(Denied, match="is off"):
        sso.link(session, name, "a subject")
    assert sso.link(session, name, "")["keys"], "a local user stays as they are"
    assert [entry["subject"] for entry in audit_log.listing(session, f"user.add {name}")] == [name]
    assert pools.submit_retire(session, name)["state"] == "queued"


@case(tokens.create, tokens.listing, tokens.revoke)
def a_token_is_made_and_revoked(session, hub, name):
    made = tokens.create(session, ttl="90m", description=name)
    assert tokens.revoke(session, made["id"])["state"] == "revoked"
    assert [token["owner"] for token in tokens.listing(session) if token["description"] == name] == ["admin"]
    with pytest.raises(Denied, match="lifetime"):
        tokens.create(session, ttl="soon")


@case(
    *(registrations.preview, registrations.redeem, registrations.update, registrations.end_join, removal.remove_node),
    *(registrations.describe_hub, registrations.listing, registrations.read, removal.list_volumes),
    *(registrations.tunnel_endpoint, registrations.read_directory),
)
def a_machine_registers_and_is_removed(session, hub, name):
    machine = session.bearing(tokens.create(session)["token"])
    assert registrations.preview(machine, name)["pin"] == registrations.describe_hub(session)["pin"]
    assert registrations.redeem(machine, name, credentials.new_machine_key())["bootstrap_token"]
    registrations.update(session, name, remote_admin=True)
    registrations.end_join(session, name)
    assert registrations.read(session, name) in registrations.listing(session)
    assert removal.list_volumes(session, name) == []
    tunnels.publish(hub.store.api, "server", {"port": 2222, "host_key": "one", "admin_key": "another"}, [])
    assert registrations.read_directory(session)["endpoint"] == registrations.tunnel_endpoint(session)
    assert removal.remove_node(session, name, release=True) == {"changed": True}
    assert removal.remove_node(session, name) == {"changed": False}
    with pytest.raises(Denied, match="no node"):
        registrations.read(session, name)
