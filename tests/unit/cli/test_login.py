"""The invitation's command and `gpufleet login`, against a TLS server on this machine that stands in for the hub."""

import io
import json
import os
import ssl
import stat
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import tls
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration import membership
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import k3s_layout
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import invitation
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from gpufleet.cli.common import access
from gpufleet.cli.people import login

OTHER_PIN = credentials.pin_of(b"another hub")


class StandInHub(HTTPServer):
    def __init__(self, folder, identity):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address, self.identity, self.requests = f"127.0.0.1:{self.server_port}", identity, []
        self.status = 200
        (folder / "hub.pem").write_text(identity.key + identity.chain([self.address]))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "hub.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)

    def key(self, pin=None, addresses=None):
        return credentials.generate(credentials.KEY, pin or self.identity.pin, addresses or [self.address], "ada")

    def handle_error(self, *_):
        pass


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        body = json.dumps({"name": "ada", "role": "owner"}).encode()
        if self.server.status != 200:
            body = b'{"code": "refused", "message": "Not today."}'
        elif self.path == "/installer":
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
                archive.writestr("__main__.py", "print('installed'); raise SystemExit(7)")
            body = buffer.getvalue()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(request, tmp_path):
    private = getattr(request, "param", lambda: ec.generate_private_key(ec.SECP256R1()))()
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with StandInHub(tmp_path, tls.own(private.private_bytes(*form).decode())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("SUDO_USER", raising=False)
    return tmp_path


def paste(key, home, line_end="\n"):
    """Run the invitation's command in a shell, with this Python and without sudo."""
    (home / "tmp").mkdir()
    command = invitation.install_command(key).replace("sudo python3", sys.executable, 1)
    command = f"{command}\n".replace("\n", line_end)
    environment = {"TMPDIR": str(home / "tmp")}
    done = subprocess.run(["/bin/sh", "-c", command], capture_output=True, text=True, env=environment)
    assert not list((home / "tmp").iterdir())
    return done


@pytest.mark.parametrize(
    "hub",
    [
        lambda: ec.generate_private_key(ec.SECP256R1()),
        lambda: rsa.generate_private_key(65537, 2048),
        ed25519.Ed25519PrivateKey.generate,
    ],
    ids=["ec", "rsa", "ed25519"],
    indirect=True,
)
def test_the_invitation_runs_what_the_pinned_hub_serves(hub, home):
    done = paste(hub.key(), home)
    assert (done.returncode, done.stdout) == (7, "installed\n")
    assert hub.requests == [("/installer", None)]


def test_the_invitation_works_with_windows_line_ends(hub, home):
    assert paste(hub.key(), home, "\r\n").stdout == "installed\n"


def test_the_invitation_asks_nothing_of_a_server_with_another_key(hub, home):
    done = paste(hub.key(OTHER_PIN), home)
    assert (done.returncode, done.stderr, hub.requests) == (1, "That server is not your hub.\n", [])


def test_the_invitation_passes_on_the_hubs_complaint(hub, home):
    hub.status = 503
    done = paste(hub.key(), home)
    assert done.returncode == 1 and "Not today." in done.stderr


def test_the_invitations_command_survives_mail_and_holds_no_secret(hub):
    key = hub.key(addresses=["[2001:db8::10]:8443"])
    command = invitation.install_command(key)
    assert all(len(line) <= 72 and line == line.strip() for line in command.splitlines())
    assert key.text not in command and "'[2001:db8::10]:8443'" in command


@pytest.fixture
def log_in(gpufleet, monkeypatch):
    def run(key, *arguments):
        monkeypatch.setenv("GPUFLEET_ACCESS_KEY", key.text)
        return gpufleet("login", *arguments)

    return run


def test_a_login_is_private_versioned_and_then_used(hub, log_in, gpufleet):
    key = hub.key(addresses=["hub.example.org:8443"])
    done = log_in(key, f"https://{hub.address}/")
    assert done.code == 0 and "as ada, an owner" in done.err and key.text not in done.err
    path = access.login_path()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and json.loads(path.read_text())["version"] == 1
    found = access.resolve()
    assert (found.way, found.hub.addresses) == (access.Way.LOGIN, [hub.address, "hub.example.org:8443"])
    assert gpufleet("logout").code == 0 and not path.exists()


def test_the_key_goes_only_to_a_hub_with_its_fingerprint_or_a_trusted_certificate(hub, log_in, home, monkeypatch):
    done = log_in(hub.key(OTHER_PIN), hub.address)
    assert (done.code, hub.requests, access.read_login()) == (1, [], None) and "wrong certificate" in done.err
    (home / "trusted.pem").write_text(hub.identity.ca_certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "trusted.pem"))
    assert log_in(hub.key(OTHER_PIN), hub.address).code == 0


def test_a_trusted_certificate_for_a_host_that_the_key_does_not_name_gets_nothing(hub, log_in, home, monkeypatch):
    (home / "trusted.pem").write_text(hub.identity.ca_certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "trusted.pem"))
    stranger = hub.address
    monkeypatch.setattr(hub, "address", "hub.example.org:8443")
    assert (log_in(hub.key(OTHER_PIN), stranger).code, hub.requests) == (1, [])
    assert log_in(hub.key(), stranger).code == 0


def test_a_refused_key_leaves_the_earlier_login(hub, log_in):
    first = hub.key()
    assert log_in(first).code == 0
    hub.status = 401
    assert log_in(hub.key()).code == 1
    assert access.read_login().key == first.text


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        (" Hub.Example.org ", "hub.example.org:9443"),
        ("other.example.org", "other.example.org:8443"),
        ("https://other.example.org:443/", "other.example.org:443"),
        ("2001:DB8::10", "[2001:db8::10]:8443"),
        ("[2001:db8::10]:1", "[2001:db8::10]:1"),
    ],
)
def test_the_hub_as_people_type_it(typed, address):
    assert login._address(*login._host_and_port(typed), ["192.0.2.1:8443", "hub.example.org:9443"]) == address


@pytest.mark.parametrize("typed", ["http://hub", "hub:x", "hub:0", "ada:secret@hub", "hub/secret", "", "gfk1_secret"])
def test_anything_else_is_wrong_usage(gpufleet, typed):
    done = gpufleet("login", typed)
    assert done.code == 2 and "secret" not in done.err


@pytest.mark.parametrize(
    ("content", "mode", "expected"),
    [("[]", 0o600, "damaged"), ('{"version": 2}', 0o600, "another release"), ("{}", 0o644, "chmod 600")],
)
def test_a_bad_login_file_is_named(content, mode, expected):
    path = access.save_login(access.Login("ada", ["hub.example.org:8443"], OTHER_PIN, "key"))
    path.write_text(content)
    path.chmod(mode)
    with pytest.raises(FleetError, match=expected):
        access.resolve()


def test_only_root_acts_as_the_machine(host, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(access.NoAccess, match="not logged in"):
        access.resolve(host=host)
    host.put(membership.HUB_FILE, membership.Membership("ws", ("hub.example.org:8443",), OTHER_PIN).text)
    host.put(membership.MACHINE_KEY, credentials.new_machine_key())
    assert access.resolve(host=host).way is access.Way.NODE
    host.put(k3s_layout.ADMIN_KUBECONFIG)
    assert access.resolve(host=host).way is access.Way.SERVER
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(access.NoAccess, match="use sudo"):
        access.resolve(host=host)


def test_the_login_of_a_user_whose_home_sudo_kept_is_not_roots(monkeypatch):
    path = access.save_login(access.Login("ada", ["hub.example.org:8443"], OTHER_PIN, "key"))
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert access.read_login() is None
