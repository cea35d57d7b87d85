"""The commands for users, tokens and registrations: through the real service, and straight from the store."""

import json
import signal
import sys
import zipfile
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from fastapi.testclient import TestClient

from gpufleet import cli
from gpufleet.cli.common import access
from gpufleet.hub.app import create_app


@pytest.fixture(params=["login", "kubeconfig"])
def gpufleet(request, hub, store, admin, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(Context, "open", lambda *_, **__: replace(admin, direct=True))
    access.save_login(access.Login("root", [hub.address], hub.pin, hub.key("root")))
    way = ["--kubeconfig", "unread"] if request.param == "kubeconfig" else []

    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["gpufleet", *line.split(), *way])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return SimpleNamespace(out=out, err=err)

    return run


def test_a_user_from_invitation_to_removal(gpufleet, hub):
    first = credentials.parse_key(gpufleet("user add Ada").out.split()[-1])
    assert hub.client(first.text).request("GET", "/me") == {"name": "ada", "role": "owner"}
    assert "gpufleet user invite ada" in gpufleet("user add ada", code=1).err
    second = credentials.parse_key(json.loads(gpufleet("user invite ada -o json").out)["key"])
    gpufleet(f"user revoke ada {first.id}")
    listing = gpufleet("user list").out
    assert second.id in listing and first.id not in listing
    gpufleet("user remove ada")
    assert "ada" not in [user["name"] for user in yaml.safe_load(gpufleet("user list -o yaml").out)["users"]]


def test_a_token_is_shown_once_and_listed_by_what_became_of_it(gpufleet, hub, key):
    active, used, revoked = (credentials.parse_token(gpufleet("node token create --owner ann").out) for _ in range(3))
    hub.client(used.text).request("POST", "/registrations", {"name": "ws", "machine_key": key})
    gpufleet(f"node token revoke {revoked.id.upper()}")
    listing = gpufleet("node token list -o json").out
    found = {token["id"]: (token["state"], token["node"]) for token in json.loads(listing)["tokens"]}
    assert found == {active.id: ("active", ""), used.id: ("used", "ws"), revoked.id: ("revoked", "")}
    assert active.text not in listing and active.secret not in listing
    assert active.text not in gpufleet(f"node token revoke {active.text}", code=2).err
    assert "90m" in gpufleet("node token create --ttl soon", code=1).err


def test_deleting_a_node_needs_consent_and_keeps_its_name_unless_released(gpufleet, hub, key, store):
    machine = {"name": "ws", "machine_key": key}
    hub.client(hub.token("ann")).request("POST", "/registrations", machine)
    assert "--yes" in gpufleet("node delete ws", code=1).err
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["ws"]}]}
    spec = {"capacity": {"storage": "2Gi"}, "local": {"path": "/data"}, "claimRef": {"namespace": "nlp", "name": "a"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    store.api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pvc-1"}, "spec": spec})
    planned = gpufleet("node delete ws --dry-run --yes").err
    assert "ws is ann's" in planned
    assert "nlp/a (2Gi claimed) in /data" in planned
    assert "kept for its owner" in gpufleet("node delete WS --yes").err
    assert "nothing" in gpufleet("node delete ws --yes", code=1).err
    gpufleet("node delete ws --release --yes")
    assert hub.client(hub.token("bob")).request("POST", "/registrations", machine)["owner"] == "bob"


def test_the_installer_carries_the_operators_mirrors_and_no_other_variable(hub, store):
    answer = TestClient(create_app(store.api)).get("/installer")
    with zipfile.ZipFile(BytesIO(answer.content)) as archive:
        assert json.loads(archive.read("presets.json")) == {"k3s_mirror": "http://mirror.example"}
