import re
import shutil
import socket
import subprocess
import threading

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import tls
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.hub.settings import read_settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.address import Address
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration import membership, register
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import JOIN_TOKEN
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient, HubUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.service import tokens

from gpufleet.hub import limits
from gpufleet.hub.__main__ import load_certificate

NODE = {"cluster": None, "node_name": "ws", "role": "agent", "first": False, "hub_port": 8443}
NODE |= dict.fromkeys(("token", "owner", "lent", "variables"))
HUB = {"first": True, "port": 8443, "addresses": None, "named": False, "further_servers": [], "mirrors": {}}
HUB |= {"tls_certificate": None, "tls_key": None, "allow_new_key": False, "join_minutes": 15, "timeout": 60}
HUB |= {"lent_accounts": []}


def test_a_hub_with_the_wrong_certificate_receives_nothing(hub):
    with pytest.raises(HubUnreachable, match="wrong certificate"):
        HubClient([hub.address], tls.own().pin, hub.token()).request("POST", "/registrations/preview", {"name": "ws"})
    assert hub.paths == []


def test_an_answer_that_is_cut_short_counts_as_none(hub):
    def die_after_the_headers(listener):
        with hub.context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=die_after_the_headers, args=[listener], daemon=True).start()
        client = HubClient([f"127.0.0.1:{listener.getsockname()[1]}", hub.address], hub.pin)
        assert client.request("GET", "/healthz")["status"] == "ok"


def test_the_systems_trust_store_stands_in_for_the_pin_but_only_under_the_right_name(hub, store, tmp_path, monkeypatch):
    (tmp_path / "ca.pem").write_text(tls.read(store).ca_certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert HubClient([hub.address], "").request("GET", "/healthz")["status"] == "ok"
    with pytest.raises(HubUnreachable, match="wrong certificate"):
        HubClient([hub.address.replace("127.0.0.1", "localhost")], "").request("GET", "/healthz")


def test_the_pin_outlives_a_renewal_and_suits_curl(hub, store):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    load_certificate(store, hub.context)

    def curl(pin):
        command = ["curl", "-q", "--noproxy", "*", "-fsk", "--pinnedpubkey", pin, f"https://{hub.address}/healthz"]
        return subprocess.run(command, capture_output=True).returncode

    assert (curl(hub.pin), curl(tls.own().pin)) == (0, 90)


def test_a_given_certificate_must_fit_its_key():
    first, second = tls.own(), tls.own()
    chain = first.chain(["hub.example.org:443"])
    assert tls.given("\ufeff" + chain.replace("\n", "\r\n"), first.key).pin == first.pin
    for arguments, message in (
        ((chain, second.key), "does not fit"),
        (("/etc/hub.crt", first.key), "not a file's name"),
    ):
        with pytest.raises(FleetError, match=message):
            tls.given(*arguments)


def test_every_route_is_in_the_openapi_document_and_needs_a_credential(hub):
    paths = hub.client().request("GET", "/openapi.json")["paths"]
    assert {"/healthz", "/api/v1/tokens", "/api/v1/registrations"} <= set(paths)
    for path, methods in paths.items():
        for method in methods if path.startswith("/api/") else ():
            with pytest.raises(Denied, match="needs an access key"):
                hub.client().request(method.upper(), re.sub(r"\{\w+\}", "x", path))


def test_a_secret_in_the_wrong_place_is_neither_repeated_nor_logged(hub, store):
    ask, secret = hub.client(hub.key("ann")).request, hub.token()
    for request in (("DELETE", f"/tokens/{secret}"), ("POST", "/tokens", {"ttl": [secret]})):
        with pytest.raises(Denied) as refused:
            ask(*request)
        assert secret[5:40] not in f"{refused.value} {store.log}"
    assert store.log[-1][:2] == ("owner:ann", "request")


def test_guesses_at_one_credential_go_unread_for_a_minute_while_others_pass():
    now, read = [0], []
    guesses = limits.Guesses(lambda: now[0])

    def attempt(target, secret, address="2001:db8::1"):
        def check():
            read.append(secret)
            if not secret.startswith("right"):
                raise Denied(401, "unknown", "")
            return "ok"

        try:
            return guesses.attempt(address, target, secret, check)
        except Denied as denied:
            return denied.code

    assert attempt("a", "right, seen before") == "ok"
    assert [attempt("a", f"wrong {n}", f"2001:db8::{n}") for n in range(1, 30)][-1] == "rate_limited"
    assert len(read) == 1 + limits.FAILURES_PER_CREDENTIAL
    assert [attempt(f"id {n}", "wrong") for n in range(30)][-1] == "rate_limited"
    assert attempt("a", "right, guessed") == "rate_limited"
    assert attempt("a", "right, seen before") == attempt("b", "right") == attempt("a", "right 2", "192.0.2.1") == "ok"
    now[0] += limits.WINDOW_SECONDS
    assert attempt("a", "right, guessed") == "ok"


def test_a_machine_registers_as_check_mode_said_and_ends_its_join(hub, store, host):
    options = {**NODE, "token": hub.token()}
    assert set(register.preview(host, options)["variables"]) == {"k3s_mirror", "gpufleet_lent", "gpufleet_remote_admin"}
    checked, real = host.plan(check_mode=True), host.plan()
    register.plan_registration(checked, options)
    register.plan_registration(real, options)
    assert [step.summary for step in checked.steps] == [step.summary for step in real.steps]
    assert store.list(Registration) == [] == host.names("/")
    host.path("/run").mkdir()
    real.apply()
    assert host.read(JOIN_TOKEN).startswith("K10")
    assert host.path(membership.MACHINE_KEY).stat().st_mode & 0o777 == 0o600
    assert credentials.MACHINE not in str(real.diff()) + str(real.result)
    assert register.preview(host, options)["node_name"] == "ws"
    membership.end_join(host)
    assert not host.exists(JOIN_TOKEN) and not store.get(Registration, "ws").join_token


def test_check_mode_refuses_a_token_that_the_hub_would(hub, admin, host):
    token = hub.token()
    tokens.revoke(admin, credentials.parse_token(token).id)
    options = {**NODE, "role": "server", "first": True, "hub_port": hub.address.rpartition(":")[2], "token": token}
    cluster = {"hub": {"addresses": [hub.address], "pin": hub.pin}}
    with pytest.raises(Denied, match="was revoked"):
        register.plan_registration(host.plan(check_mode=True), {**options, "cluster": cluster})


def test_a_new_owner_shows_in_the_diff(hub, host):
    options = {**NODE, "role": "server", "first": True, "hub_port": hub.address.rpartition(":")[2]}
    options["cluster"] = {"hub": {"addresses": [hub.address], "pin": hub.pin}}
    register.plan_registration(plan := host.plan(), {**options, "token": hub.token("ann")})
    plan.apply()
    register.plan_registration(plan := host.plan(check_mode=True), {**options, "owner": "bob"})
    _, diff = plan.diff()
    assert '"owner": "ann"' in diff["before"] and '"owner": "bob"' in diff["after"]


def test_a_registered_machine_goes_on_without_the_hub_and_a_new_one_does_not(hub, host):
    server = {**NODE, "role": "server", "first": True, "hub_port": hub.address.rpartition(":")[2]}
    lost = {"hub": {"addresses": [hub.address], "pin": tls.own().pin}}
    plan = host.plan()
    register.plan_registration(plan, {**server, "cluster": lost, "token": hub.token()})
    with pytest.raises(HubUnreachable):
        plan.apply()
    for cluster in ({"hub": {"addresses": [hub.address], "pin": hub.pin}}, lost):
        plan = host.plan()
        register.plan_registration(plan, {**server, "cluster": cluster, "token": hub.token()})
        plan.apply()
    assert plan.steps == [] and "was not checked" in plan.warnings[0]


@pytest.mark.parametrize(
    ("options", "addresses"),
    [
        ({"further_servers": ["2001:db8::2"]}, ["hub:8443", "[2001:db8::2]:8443"]),
        ({"further_servers": [""]}, ["hub:8443", "192.0.2.3:8443"]),
        ({"further_servers": ["192.0.2.2"], "named": True}, ["hub:8443"]),
        ({"addresses": "https://B.example:443/, a.example"}, ["b.example:443", "a.example:8443"]),
    ],
)
def test_the_hubs_addresses(options, addresses):
    assert read_settings({**HUB, **options}, Address("hub"), ["hub:8443", "192.0.2.3:8443"]).addresses == addresses


@pytest.mark.parametrize("options", [{"port": 6444}, {"port": "https"}, {"addresses": ["http://hub"]}])
def test_bad_hub_settings_are_refused(options):
    with pytest.raises(FleetError, match=r"hub_(port|addresses) is"):
        read_settings({**HUB, **options}, Address("hub"), [])


BUCKET = {
    "s3_bucket": "jobs/Lab",
    "s3_endpoint": "https://s3.example:9000",
    "s3_access_key": "id",
    "s3_secret_key": "hush",
}


def test_a_bucket_is_read_however_it_is_typed():
    typed = {"s3_bucket": " S3://Jobs/Lab/ ", "s3_endpoint": "HTTPS://S3.example:9000/\r\n", "s3_secret_key": "hush\n"}
    clean, found = (read_settings(HUB | BUCKET | each, Address("hub"), []) for each in ({}, typed))
    assert found == clean and (found.bucket["bucket"], found.bucket["secret_key"]) == ("jobs/Lab", "hush")
    assert "hush" not in repr(found) and read_settings(HUB, Address("hub"), []).bucket == {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("bucket", each) for each in ("", "a b", "jobs/../x")),
        *(("endpoint", each) for each in ("s3.example", "file:///x", "https://id:hush@s3.example", "https://x/jobs")),
        *(("secret_key", each) for each in (None, 4711)),
        ("region", "eu/west"),
        ("ca_certificate", "ca.pem"),
    ],
)
def test_a_bad_bucket_is_refused_without_its_keys(name, value):
    with pytest.raises(FleetError, match=f"hub_s3_{name} ") as caught:
        read_settings(HUB | BUCKET | {f"s3_{name}": value}, Address("hub"), [])
    assert "hush" not in str(caught.value) and "4711" not in str(caught.value)
