import hashlib
from datetime import timedelta

import pytest

from lab.guest.k3s import pki, tokens
from lab.guest.k3s.age import age
from lab.guest.k3s.credentials import Credentials
from lab.guest.k3s.log import FatalError

HASH = "a" * 64


@pytest.fixture
def credentials(tmp_path):
    return Credentials(tmp_path / "server")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"K10{HASH}::abcdef.0123456789abcdef", (HASH, "abcdef.0123456789abcdef", True)),
        (f"K10{HASH}::server:pass:word", (HASH, "pass:word", False)),
        ("abcdef.0123456789abcdef", ("", "abcdef.0123456789abcdef", True)),
        ("password", ("", "password", False)),
    ],
)
def test_token_forms(text, expected):
    assert tokens.parse(text) == tokens.Token(*expected)


@pytest.mark.parametrize("text", ["", f"K10{HASH}::abcdef.0123456789abcde", "K10abc::server:x", f"K10{HASH}::server:"])
def test_malformed_tokens_are_refused(text):
    with pytest.raises(tokens.TokenError):
        tokens.parse(text)


def test_a_generated_token_pins_the_ca_file_and_is_kept(credentials):
    credentials.set_tokens("", "")
    first = (credentials.folder / "node-token").read_text()
    digest = hashlib.sha256((credentials.tls / "server-ca.crt").read_bytes()).hexdigest()
    assert first.startswith(f"K10{digest}::server:")
    credentials.set_tokens("", "")
    assert (credentials.folder / "agent-token").read_text() == first


def test_an_agent_token_does_not_overwrite_the_server_token(credentials):
    credentials.set_tokens("for-servers", "")
    credentials.set_tokens("for-servers", "for-agents")
    assert (credentials.folder / "token").read_text().endswith("::server:for-servers\n")
    assert (credentials.folder / "agent-token").read_text().endswith("::node:for-agents\n")


@pytest.mark.parametrize(
    ("token", "message"),
    [("other", "different token"), (f"K10{HASH}::server:first", "CA hash"), ("abcdef.0123456789abcdef", "normalize")],
)
def test_a_server_refuses_a_token_that_is_not_its_own(credentials, token, message):
    credentials.set_tokens("first", "")
    with pytest.raises(FatalError, match=message):
        credentials.set_tokens(token, "")


@pytest.mark.parametrize(("days_left", "days_after_start"), [(121, 121), (119, 365), (-1, 365)])
def test_a_start_renews_only_within_120_days_of_expiry(credentials, tmp_path, days_left, days_after_start):
    credentials.issue({"hub"}, {"hub"}, 6444)
    ca = credentials.server_ca.pem
    age(tmp_path, days_left)
    credentials.issue({"hub"}, {"hub"}, 6444)
    for name in ("client-admin.crt", "serving-kube-apiserver.crt", "etcd/peer-server-client.crt"):
        assert round(pki.remaining(pki.read(credentials.tls / name)) / timedelta(days=1)) == days_after_start
    assert (credentials.tls / "server-ca.crt").read_bytes() == ca


def test_a_new_name_reaches_the_serving_certificate(credentials):
    credentials.issue({"hub"}, {"hub"}, 6444)
    credentials.issue({"hub", "192.0.2.1"}, {"hub"}, 6444)
    assert pki.Identity.of(pki.read(credentials.tls / "serving-kube-apiserver.crt")).hosts == {"hub", "192.0.2.1"}
