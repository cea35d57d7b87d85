"""The admins' own SSH keys. tests/slow/test_people.py logs in with one."""

import base64
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import ssh_access
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import User, timestamp
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnel_layout import (
    KEYS_NAMESPACE,
    KEYS_SECRET,
)
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import shared_credentials, ssh_keys, users
from cryptography.hazmat.primitives import serialization as ssh
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

SHARED, OWN = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
PUBLIC = OWN.public_key().public_bytes(ssh.Encoding.OpenSSH, ssh.PublicFormat.OpenSSH).decode()
PRIVATE = SHARED.private_bytes(ssh.Encoding.PEM, ssh.PrivateFormat.OpenSSH, ssh.NoEncryption())


@pytest.fixture(autouse=True)
def allowed(store, admin):
    metadata, data = (
        {"name": KEYS_SECRET, "namespace": KEYS_NAMESPACE},
        {"admin_key": base64.b64encode(PRIVATE).decode()},
    )
    store.api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    users.add_key(admin, "root")
    users.add(admin, "grace", "admin", ttl="2d")
    return ssh_keys.allow(admin, "Grace", f" {PUBLIC} grace@laptop\r\n", "30d")


def test_the_certificate_names_its_user_and_the_key_lasts_no_longer_than_their_access_keys(store, admin, allowed):
    (own,), (access_key,) = ssh_access.in_force(store).keys, store.get(User, "grace").keys.items()
    certificate = ssh.load_ssh_public_identity(own.certificate.encode())
    assert (certificate.key_id, certificate.valid_principals) == (b"grace", [b"root"])
    assert (certificate.signature_key(), certificate.public_key()) == (SHARED.public_key(), OWN.public_key())
    assert own.expires == access_key[1]["expires"] < allowed["expires"]
    users.revoke_key(admin, "grace", access_key[0])
    assert ssh_access.in_force(store).keys[0].expires <= timestamp()


@pytest.mark.parametrize("change", [{"role": "viewer"}, {"disabled": True}, {"id": "a namesake's"}])
def test_the_hub_can_take_a_key_away_and_cannot_bring_it_back(store, change):
    grace = store.get(User, "grace")
    changed = store.save(replace(grace, **change))
    assert ssh_access.in_force(store).keys == ()
    store.save(replace(grace, stored=changed.stored))
    assert ssh_access.in_force(store).keys == ()


@pytest.mark.parametrize(
    ("name", "key", "said"),
    [("ann", PUBLIC, "no admin"), ("root", PUBLIC, "grace's"), ("root", PRIVATE.decode(), "no public Ed25519 key")],
    ids=["no admin", "another's", "private"],
)
def test_a_refusal_changes_nothing(admin, allowed, name, key, said):
    with pytest.raises(Denied, match=said):
        ssh_keys.allow(admin, name, key)
    assert ssh_keys.listing(admin)["keys"] == [allowed]


def test_a_shared_key_that_is_off_is_no_longer_named(admin):
    assert [ssh_keys.share(admin, False) for _ in range(2)] == [True, False]
    assert [held["kind"] for held in shared_credentials.listing(admin, "grace")] == ["cluster-admin"]
