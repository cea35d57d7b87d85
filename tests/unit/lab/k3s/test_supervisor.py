import base64

import pytest
from cryptography import x509

from lab.guest.k3s import kube, node_passwords, pki, tokens
from lab.guest.k3s.config import Config
from lab.guest.k3s.credentials import Credentials
from lab.guest.k3s.settings import Cluster
from lab.guest.k3s.supervisor import Request, Supervisor

LIVE = "abcdef.0123456789abcdef"
DEAD = "zzzzzz.0123456789abcdef"
GPU_1 = pki.Identity("system:node:gpu-1", ["system:nodes"])


class SyntheticApi:
    """Stores Secrets, and knows one bootstrap token."""

    def __init__(self):
        self.objects = {}
        self.find = self.objects.get
        self.discard = self.objects.pop

    def call(self, method, path, body):
        if path.endswith("/tokenreviews"):
            user = {"username": "system:bootstrap:abcdef", "groups": ["system:bootstrappers"]}
            return {"status": {"authenticated": True, "user": user} if body["spec"]["token"] == LIVE else {}}
        data = {key: base64.b64encode(value.encode()) for key, value in body["stringData"].items()}
        return self.objects.setdefault(f"{path}/{body['metadata']['name']}", {"data": data})


@pytest.fixture
def api():
    return SyntheticApi()


@pytest.fixture
def ask(tmp_path, api):
    credentials = Credentials(tmp_path)
    credentials.set_tokens("for-servers", "for-agents")
    supervisor = Supervisor(credentials, Cluster.of(Config({})), api)
    supervisor.ready = True

    def run(token, route="client-kubelet.crt", user="node", name="gpu-1", password="first", certificate=None):
        headers = {
            "authorization": tokens.parse(token).authorization(user),
            "k3s-node-name": name,
            "k3s-node-password": password,
        }
        return supervisor.answer(Request(f"/v1-k3s/{route}", headers, pki.signing_request(pki.new_key()), certificate))

    return run


@pytest.mark.parametrize("token", [LIVE, "for-agents"])
def test_a_token_gets_a_node_certificate(ask, token):
    identity = pki.Identity.of(x509.load_pem_x509_certificate(ask(token).body))
    assert (identity.user, identity.groups) == ("system:node:gpu-1", ("system:nodes",))


@pytest.mark.parametrize("token", [DEAD, "wrong"])
def test_a_rejected_token_gets_401(ask, token):
    assert ask(token).status == 401


def test_a_name_belongs_to_its_first_password_until_that_is_forgotten(ask, api):
    assert [ask(LIVE, password=each).status for each in ("first", "second", "first")] == [200, 403, 200]
    node_passwords.forget(api, "gpu-1")
    assert ask(LIVE, password="second").status == 200


def test_a_certificate_serves_only_its_own_node_and_only_while_that_exists(ask, api):
    assert ask(DEAD, certificate=GPU_1).status == 401
    api.objects[f"{kube.NODES}/gpu-1"] = {"kind": "Node"}
    assert ask(DEAD, certificate=GPU_1).status == 200
    assert ask(DEAD, certificate=GPU_1, name="gpu-2").status == 400


def test_only_the_server_token_gets_the_clusters_keys(ask):
    assert ask(LIVE, "server-bootstrap").status == 403
    assert ask("for-agents", "server-bootstrap").status == 403
    assert ask("for-agents", "server-bootstrap", user="server").status == 401
    assert b"PRIVATE KEY" in ask("for-servers", "server-bootstrap", user="server").body
