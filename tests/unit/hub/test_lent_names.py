"""What an owner or an operator types about lent machines."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Token
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import enrolment
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.hub.settings import read_settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.address import Address
from ansible_collections.gpufleet.core.plugins.module_utils.service import tokens


def test_an_owner_cannot_put_a_domain_in_cluster_dns_as_their_nodes_name(store, admin, key):
    own, operators = (store.get(Token, tokens.create(admin, "ann", grant=g)["id"]) for g in ({}, {"lent": True}))
    with pytest.raises(Denied, match="Call it bank,"):
        enrolment.redeem(store, own, "bank.example", key)
    assert enrolment.redeem(store, own, "bank", key)[0].lent
    assert enrolment.redeem(store, operators, "gpu.lab.example", key)[0].lent


def accounts(typed):
    options = dict.fromkeys(("addresses", "tls_certificate", "tls_key"))
    options |= {"first": True, "port": 8443, "named": False, "further_servers": [], "allow_new_key": False}
    options |= {"join_minutes": 15, "mirrors": {}, "timeout": 60, "lent_accounts": typed}
    return read_settings(options, Address("hub", 6443), []).lent_accounts


@pytest.mark.parametrize("typed", [["a/b", "c/d.e"], " A/b, c/d.e\r\n", ["a/b c/d.e", ""]])
def test_listed_accounts_are_read_as_people_type_them(typed):
    assert accounts(typed) == ["a/b", "c/d.e"]


@pytest.mark.parametrize("typed", ["exporter", "a/*", "a/b'] || true || ['", "system:serviceaccount:a:b"])
def test_what_is_no_account_is_refused(typed):
    with pytest.raises(Refused, match="such as monitoring/node-exporter"):
        accounts(typed)
