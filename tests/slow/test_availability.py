"""One server and a lent machine grow to three servers, lose each in turn, and come back from a backup.

The tests are the steps of one story. The lent machine is in no inventory, and its owner logs in only once.
With LAB_KEEP the hosts stay up, and a later run can start at any step.
"""

import json
import os
import re
import stat
import tarfile
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import yaml
from playwright.sync_api import expect

from lab import doorway, pods
from lab.system import wait_until
from tests import browsing
from tests.lab.conftest import lab, play  # noqa: F401

SERVERS, LENT, LATE = ["h1", "h2", "h3"], "hlent", "hlate"
PATIENCE = 600
REDEEM = (
    "import sys; "
    "from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials as c, hub_client; "
    "t = c.parse_token(sys.stdin.read()); body = {'name': sys.argv[1], 'machine_key': c.new_machine_key()}; "
    "print(hub_client.HubClient(t.addresses, t.pin, t.text).request('POST', '/registrations', body)['owner'])"
)


class Story:
    def __init__(self, lab, play):  # noqa: F811
        self.lab, self.play = lab, play
        self.backup = lab.directory / "h-backup.tar.gz"

    def admin(self, server, arguments, **options):
        return self.lab.run(server, f"gpufleet {arguments}", **options).stdout

    def owner(self, arguments, **options):
        return self.lab.run(LENT, f"gpufleet {arguments}", **options).stdout

    def token(self):
        return re.search(r"gft1_\w+", self.owner("node token create"))[0]

    def get(self, server, *what):
        return json.loads(self.lab.kubectl("get", *what, "-ojson", host=server).stdout)

    def tunnels(self):
        listing = self.lab.run(LENT, "systemctl list-units --state=active --plain --no-legend 'gpufleet-tunnel@*'")
        return set(re.findall(r"^gpufleet-tunnel@(\S+)\.service", listing.stdout, re.MULTILINE))

    def addresses(self, servers):
        return {self.lab.host(server).address for server in servers}

    def await_api(self, server):
        def ready():
            return self.lab.kubectl("get", "--raw=/readyz", host=server, check=False).returncode == 0

        wait_until(ready, PATIENCE, f"the API on {server}")

    @contextmanager
    def without(self, server):
        self.lab.power_off(server)
        try:
            survivors = [other for other in SERVERS if other != server]
            for survivor in survivors:
                self.await_api(survivor)
            yield survivors[0]
        finally:
            self.lab.power_on(server)
            self.await_api(server)

    def run_pod(self, server, node):
        """The scheduler places it, and the node gives it a card."""
        name = f"on-{node}"
        spec = {**pods.spec("nvidia-smi -L", gpus=1, node=node), "restartPolicy": "Never"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        self.lab.kubectl("delete", "pod", name, "--ignore-not-found", "--force", host=server)
        self.lab.kubectl("create", "-f", "-", host=server, input=json.dumps(pod))
        done = ("--for=jsonpath={.status.phase}=Succeeded", f"--timeout={PATIENCE - 30}s")
        self.lab.kubectl("wait", f"pod/{name}", *done, host=server)
        self.lab.kubectl("delete", "pod", name, host=server)

    def assert_tunnel_works(self, server):
        def logs_in():
            return self.admin(server, f"node ssh {LENT} -- hostname", check=False).strip() == LENT

        wait_until(logs_in, 120, f"a login through {server}")

    def records(self, server):
        """Each by its id, which nothing that was made anew would have."""
        found = self.get(server, "users.gpufleet.io,gpureservations,resourcequotas", "-A")["items"]
        found += self.get(server, "nodes", LENT, LATE)["items"]
        return {(item["kind"], item["metadata"]["name"], item["metadata"]["uid"]) for item in found}

    def restore(self, hosts, *arguments, ok=True, **variables):
        return self.play("restore", hosts, *arguments, extra_vars={"restore_src": str(self.backup), **variables}, ok=ok)

    def assert_restored(self, servers):
        server = servers[-1]
        assert self.records(server) == set(map(tuple, json.loads(self.backup.with_suffix(".json").read_text())))
        assert "team-a" in self.admin(server, "pool list") and "CertainOne" in self.admin(server, "reservation list")
        mark = self.get(server, "configmap", "gpufleet-hub", "-ngpufleet-system")["metadata"]["annotations"]
        self.lab.run(LENT, "systemctl start gpufleet-servers")
        for node in (LENT, LATE):
            assert mark["gpufleet.io/restored"] in self.lab.run(node, "cat /var/lib/gpufleet/manifest.json").stdout
            self.run_pod(server, node)
        assert self.token()
        wait_until(lambda: self.tunnels() == self.addresses(servers), PATIENCE, "a tunnel to each server")
        self.assert_tunnel_works(server)


@pytest.fixture(scope="module")
def story(lab, play):  # noqa: F811
    hosts, keep = [*SERVERS, LENT, LATE], os.environ.get("LAB_KEEP")
    if not keep:
        lab.down(hosts)
    told = Story(lab, play)
    yield told
    if not keep:
        lab.down(hosts)
        for path in lab.directory.glob("h-backup.*"):
            path.unlink()


def test_one_server_takes_a_lent_machine(story):
    story.lab.up(["h1=server", f"{LENT}=a100"])
    story.play("site", ["h1"])
    key = story.admin("h1", "user add ada").split()[-1]
    token = re.search(r"gft1_\w+", story.admin("h1", "node token create --owner ada"))[0]
    story.play("install", [LENT], extra_vars={"gpufleet_token": token, "gpufleet_remote_admin": True})
    story.owner("login --key-file -", input=key)
    assert story.tunnels() == story.addresses(["h1"])


def test_it_grows_to_three_by_the_inventory_alone(story):
    story.lab.up([f"{server}=server" for server in SERVERS])
    story.play("site", SERVERS)
    assert len(story.get("h3", "nodes", "-lnode-role.kubernetes.io/etcd")["items"]) == 3
    assert not any(story.play("site", SERVERS).changes.values())
    wait_until(lambda: story.tunnels() == story.addresses(SERVERS), PATIENCE, "the lent machine to hear of them")
    story.owner("node token list")


@pytest.mark.parametrize("lost", SERVERS)
def test_the_fleet_works_without_any_one_server(story, lost):
    with story.without(lost) as survivor:
        python, name = "/opt/gpufleet/venv/bin/python", f"without-{lost}"
        assert story.lab.run(LENT, f'{python} -c "{REDEEM}" {name}', input=story.token()).stdout.strip() == "ada"
        story.owner(f"node delete {name} --yes")

        story.owner("node pause")
        assert story.get(survivor, "node", LENT)["spec"]["unschedulable"]
        story.owner("node resume")
        story.run_pod(survivor, LENT)

        link = urlsplit(json.loads(story.owner("open -o json"))["url"])
        (serving,) = (server for server in SERVERS if story.lab.host(server).address == link.hostname)
        with (
            doorway.opened(story.lab, serving) as address,
            browsing.chromium() as browser,
            browsing.tab(browser, address) as page,
        ):
            page.goto(f"{link.path}?{link.query}")
            page.get_by_role("button", name="Continue as").click()
            expect(page.get_by_text(LENT).first).to_be_visible()
        story.assert_tunnel_works(survivor)


def test_the_playbooks_work_without_the_first_server(story, tmp_path):
    hosts = [*SERVERS, LATE]
    with story.without("h1") as survivor:
        story.lab.up([f"{LATE}=a100"])
        story.play("install", hosts)
        story.play("pause", hosts)
        assert story.get(survivor, "node", LATE)["spec"]["unschedulable"]
        story.play("resume", hosts)
        story.play("status", hosts, "--limit", LATE)
        story.play("sharing", hosts, "--limit", LATE, extra_vars={"gpu_sharing_taint": False})

        story.play("kubeconfig", hosts, extra_vars={"gpufleet_kubeconfig_dest": str(tmp_path / "kubeconfig")})
        url = yaml.safe_load((tmp_path / "kubeconfig").read_text())["clusters"][0]["cluster"]["server"]
        assert urlsplit(url).hostname == story.lab.host(survivor).address
        story.play("backup", hosts, extra_vars={"backup_dest": f"{tmp_path}/new/"})
        assert len(list(tmp_path.glob("new/gpufleet-*.tar.gz"))) == 1


def test_site_then_changes_nothing(story):
    assert not any(story.play("site", [*SERVERS, LATE]).changes.values())


def test_a_backup_is_one_private_encrypted_file_and_shows_no_secret(story):
    story.admin("h1", "pool set team-a --quota nvidia.com/gpu=2")
    story.admin("h1", f"reservation set CertainOne --gpu {LENT}:0 --namespace team-a")
    story.backup.unlink(missing_ok=True)
    variables = {"backup_dest": str(story.backup)}
    story.play("backup", SERVERS, "--check", extra_vars=variables)
    assert not story.backup.exists()
    output = story.play("backup", SERVERS, "-vvv", "--diff", extra_vars=variables).output
    assert stat.S_IMODE(story.backup.stat().st_mode) == 0o600
    with tarfile.open(story.backup) as tar:
        assert tar.getnames() == ["backup.json", "backup.tar.gz.age"]
    assert "AGE-SECRET-KEY" not in output
    assert story.lab.run("h1", "cat /var/lib/rancher/k3s/server/token").stdout.strip().split(":")[-1] not in output
    assert story.lab.run("h1", "find /home /var/lib/rancher/k3s/server -name 'backup*'").stdout == ""
    records = story.records("h1")
    assert {kind for kind, _, _ in records} == {"User", "GpuReservation", "ResourceQuota", "Node"}
    story.backup.with_suffix(".json").write_text(json.dumps(list(records)))


def test_a_restore_that_is_refused_or_only_checked_changes_nothing(story, tmp_path):
    def state():
        look = "systemctl show -p InvocationID k3s gpufleet-hub; cat /var/lib/gpufleet/manifest.json"
        return [story.lab.run(server, look).stdout for server in SERVERS]

    before, hosts, damaged = state(), [*SERVERS, LATE], tmp_path / "damaged.tar.gz"
    damaged.write_bytes(story.backup.read_bytes()[:-100])
    consent = {"restore_allow_overwrite": True}
    assert "restore_allow_overwrite=true" in story.restore(hosts, ok=False).output
    assert "is damaged" in story.restore(hosts, ok=False, restore_src=str(damaged), **consent).output
    assert "restore_key_file" in story.restore(hosts, ok=False, restore_key_file=str(damaged), **consent).output
    assert "leaves out h3" in story.restore(hosts, "--limit", "h1,h2", ok=False, **consent).output
    assert "leaves them out" in story.restore(hosts, "--limit", LATE, ok=False, **consent).output
    assert "replace the cluster's state" in " ".join(story.restore(SERVERS, "--check", **consent).changes["h1"])
    story.lab.link("h3", up=False)
    try:
        assert "were not restored" in story.restore(hosts, ok=False, **consent).output
    finally:
        story.lab.link("h3", up=True)
    assert state() == before


def test_with_consent_three_live_servers_go_back_to_the_backup(story):
    story.admin("h1", "reservation delete CertainOne", check=False)
    story.admin("h1", "user add bob", check=False)
    story.restore([*SERVERS, LATE], restore_allow_overwrite=True)
    story.assert_restored(SERVERS)


@pytest.mark.parametrize("name", ["h2", "hnew"], ids=["old-name", "new-name"])
def test_a_fresh_server_brings_everything_back(story, name, tmp_path):
    """It has the address of what was the second server."""
    story.lab.down(["h1", "h3"])
    story.lab.reset(["h2"])
    inventory = yaml.safe_load(story.lab.inventory(["h2", LATE]).read_text())
    inventory["gpufleet_servers"]["hosts"]["h2"]["gpufleet_node_name"] = name
    (hosts := tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
    story.restore(hosts)
    assert {node["metadata"]["name"] for node in story.get("h2", "nodes")["items"]} == {name, LENT, LATE}
    story.assert_restored(["h2"])
    assert not any(story.play("site", hosts).changes.values())
