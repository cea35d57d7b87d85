"""All that the demo hands out names the loopback. The hosts and the playbook are scripted, so nothing is dialled."""

import json
import shlex
from types import SimpleNamespace

import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar, trust_as_template
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials

from lab import demo, doorway, hosts, kubernetes, paths
from lab.handout import Handout

SETTINGS = paths.CHECKOUT / "inventories/lab/group_vars/gpufleet_servers.yml"
DOORWAYS = {"hub": "127.0.0.1:1", "api": "127.0.0.1:2"}


class ScriptedLab:
    """Its hub names its address in the lab, unless it is told another. An earlier run of site has made the key."""

    def __init__(self, directory):
        self.directory, self.addresses = directory, []
        self.known = {host.name: host for host in hosts.plan(directory, hosts.DEFAULT, {})}
        self.host, self.own = self.known.get, self.known[demo.HUB].address

    def up(self):
        self.host(demo.HUB).save()
        key = credentials.generate(credentials.KEY, credentials.pin_of(b""), [f"{self.own}:8443"], "admin")
        (self.directory / f"{demo.HUB}.admin-key").write_text(key.text)

    def site(self, *_, **__):
        # The lookups' full names need Ansible's own importer, which would outlast this test.
        setting = yaml.safe_load(SETTINGS.read_text())["hub_addresses"].replace("ansible.builtin.", "")
        self.addresses = Templar(DataLoader(), {"inventory_hostname": demo.HUB}).template(trust_as_template(setting))
        return SimpleNamespace(returncode=0)

    def run(self, _, script):
        words = shlex.split(script) if script.startswith("gpufleet") else []
        server = words[words.index("--server") + 1] if "--server" in words else f"https://{self.own}:6443"
        link = f"https://{(self.addresses or [self.own])[0]}/sign-in?link=1"
        return SimpleNamespace(stdout=json.dumps({"url": link} if "open" in words else {"server": server}))


def test_the_key_the_kubeconfig_and_the_link_name_only_the_loopback(tmp_path, monkeypatch, capsys):
    lab, handed = ScriptedLab(tmp_path), tmp_path / "build/demo"
    monkeypatch.setenv("GPUFLEET_LAB_DIR", str(tmp_path))
    monkeypatch.setattr(paths, "CHECKOUT", tmp_path)
    monkeypatch.setattr(demo, "Lab", lambda: lab)
    monkeypatch.setattr(demo, "subprocess", SimpleNamespace(run=lab.site, DEVNULL=None))
    monkeypatch.setattr(doorway, "start", lambda _, host, to="hub": f"https://{DOORWAYS[to]}")
    monkeypatch.setattr(kubernetes, "ensure", lambda: tmp_path)
    monkeypatch.setattr(Handout, "kubectl", lambda *_, **__: f"GPU 0 (UUID: GPU-0)\n{demo._LISTED}")
    monkeypatch.setattr(demo, "run_as_member", lambda *_: "GPU 0 (UUID: GPU-0)")
    demo.demo()

    assert credentials.parse_key((handed / "admin-key").read_text()).addresses == (DOORWAYS["hub"],)
    assert yaml.safe_load((handed / "kubeconfig").read_text())["server"] == f"https://{DOORWAYS['api']}"
    printed = capsys.readouterr().out
    assert f"https://{DOORWAYS['hub']}/sign-in?link=" in printed
    assert lab.own not in printed
