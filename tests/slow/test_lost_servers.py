"""A lone server loses its disk, and is re-imaged. It comes back from a backup, or its node moves to a new cluster.

The tests are the steps of one story. With LAB_KEEP the hosts stay up, and a later run can start at any step.
"""

import json
import os
import re
import shutil
import tarfile

import pyrage
import pytest

from gpufleet import Fleet
from lab import pods
from lab.system import wait_until
from tests.lab.conftest import lab, play  # noqa: F401

SERVER, NODE = HOSTS = [f"{os.environ.get('LAB_PREFIX', 'lost')}{name}" for name in ("hub", "node")]
UNITS = {SERVER: "k3s", NODE: "k3s-agent"}
VOLUME = "/var/lib/rancher/k3s/storage/pvc-1_team_results"
PATIENCE = 300
PASSPHRASE = "made-up {{ words }} for a test"


class Story:
    def __init__(self, lab, play):  # noqa: F811
        self.lab, self.play = lab, play
        self.folder = lab.directory / f"{SERVER}-controller"
        self.admin_key, self.backup = self.folder / "admin-key", self.folder / "backup.tar.gz"

    def run(self, playbook, *arguments, hosts=HOSTS, ok=True, **variables):
        """The lab would forget an admin's key with its server, as no operator's controller does."""
        files = {"gpufleet_admin_key_dest": str(self.admin_key), "backup_key_file": str(self.folder / "backup.key")}
        return self.play(playbook, hosts, *arguments, extra_vars={**files, **variables}, ok=ok)

    def refusal(self, host, *arguments, **options):
        done = self.run("site", *arguments, ok=False, **options)
        assert not any(counts["changed"] for counts in done.recap.values()), done.output
        assert len(done.problems(host)) == 1, done.output
        return done.problems(host)[0]

    def out(self, host, command, **options):
        return self.lab.run(host, command, **options).stdout.strip()

    def authority(self):
        return self.out(SERVER, "cut -c-67 /var/lib/rancher/k3s/server/token")

    def identity(self):
        return pyrage.x25519.Identity.from_str((self.folder / "backup.key").read_text().split()[-1])

    def assert_no_secret(self, output):
        shown = output + self.out(SERVER, "journalctl")
        assert not [secret for secret in (str(self.identity()), "made-up") if secret in shown]
        copies = "find /home /tmp /var/tmp /var/lib/rancher/k3s/server -name 'backup*' -o -name 'restoring*'"
        assert self.out(SERVER, copies) == ""

    def assert_node_works(self):
        spec = {**pods.spec("nvidia-smi -L", gpus=1, node=NODE), "restartPolicy": "Never"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "probe-"}, "spec": spec}
        name = self.lab.kubectl("create", "-oname", "-f-", host=SERVER, input=json.dumps(pod)).stdout.strip()
        self.lab.kubectl(
            "wait", name, "--for=jsonpath={.status.phase}=Succeeded", f"--timeout={PATIENCE}s", host=SERVER
        )
        login = f"gpufleet node ssh {NODE} -- hostname"
        wait_until(lambda: self.out(SERVER, login, check=False) == NODE, PATIENCE, "a login through the tunnel")
        assert self.out(NODE, f"cat {VOLUME}/data") == "precious"


@pytest.fixture(scope="module")
def story(lab, play):  # noqa: F811
    told = Story(lab, play)

    def clear():
        if not os.environ.get("LAB_KEEP"):
            lab.down(HOSTS)
            shutil.rmtree(told.folder, ignore_errors=True)

    clear()
    yield told
    clear()


def test_a_cluster_is_founded_unasked_where_there_was_none(story):
    story.lab.up([f"{SERVER}=server", f"{NODE}=a100"])
    story.run("site")
    story.lab.run(NODE, f"mkdir -p {VOLUME} && echo precious >{VOLUME}/data")


def test_a_server_without_the_guard_gains_it_with_no_restart(story):
    look = "systemctl show -p InvocationID k3s"
    before = story.out(
        SERVER, f"rm /etc/systemd/system/k3s.service.d/gpufleet-data.conf; systemctl daemon-reload; {look}"
    )
    changes = story.run("site").changes
    assert (len(changes[SERVER]), changes[NODE], story.out(SERVER, look)) == (2, [], before)
    assert "/var/lib/rancher/k3s" in story.out(SERVER, "systemctl show -p RequiresMountsFor k3s")


@pytest.mark.parametrize("host", HOSTS)
def test_k3s_does_not_start_without_its_data_and_does_once_it_is_back(story, host):
    unit, key, authority = UNITS[host], story.admin_key.read_text(), story.authority()
    story.lab.run(host, f"systemctl stop {unit} && mv /var/lib/rancher /var/lib/away")
    story.lab.reboot(host)
    log = f"journalctl -b -u {unit}"
    wait_until(lambda: "so k3s does not start" in story.out(host, log), PATIENCE, "k3s to refuse")

    checks = json.loads(story.out(host, "gpufleet node doctor -o json --timeout 3", check=False))["checks"]
    first = next(check for check in checks if check["status"] == "failed")
    assert (first["name"], first["problems"][0]["code"]) == ("k3s", "data_missing")
    assert story.refusal(host, "--limit", host)["code"] == "data_missing"

    story.lab.run(host, "test ! -e /var/lib/rancher && mv /var/lib/away /var/lib/rancher")
    wait_until(lambda: story.out(host, f"systemctl is-active {unit}", check=False) == "active", PATIENCE, "k3s")
    assert (story.admin_key.read_text(), story.authority()) == (key, authority)


def test_a_backup_shows_no_secret_and_says_where_its_key_is(story):
    output = story.run("backup", "-vvv", backup_dest=str(story.backup)).output
    assert f"{story.folder / 'backup.key'} on the controller. Copy that" in " ".join(output.split())
    story.assert_no_secret(output)
    (story.folder / "authority").write_text(story.authority())


def test_a_server_with_an_earlier_runtime_encrypts_to_a_passphrase(story, tmp_path):
    library, look = "$(echo /opt/gpufleet/venv/lib/*/site-packages)/pyrage", "ls -A /opt/gpufleet"
    before = story.out(SERVER, f"mv {library} /root/; {look}")
    try:
        fleet = Fleet(story.lab.inventory(HOSTS), artifacts=tmp_path)
        result = fleet.backup(story.folder / "by-passphrase.tar.gz", passphrase=PASSPHRASE, verbosity=3)
    finally:
        story.lab.run(SERVER, f"mv /root/pyrage {library}")
    assert result.ok and "your passphrase" in result.hosts[SERVER].warnings[-1], result
    story.assert_no_secret("".join(file.read_text() for file in result.artifacts.iterdir()))
    assert story.out(SERVER, look) == before


def test_a_reimaged_server_founds_nothing(story, tmp_path):
    story.lab.reset([SERVER])
    key, elsewhere = story.admin_key.read_text(), {"gpufleet_admin_key_dest": str(tmp_path / "none")}
    for arguments in ((), ("--limit", SERVER), ("--limit", SERVER, "--check")):
        problem = story.refusal(SERVER, *arguments, **elsewhere)
        assert f"{NODE} has joined" in problem["message"] and "gpufleet.core.restore" in problem["fix"]
    assert str(story.admin_key) in story.refusal(SERVER, hosts=[SERVER])["message"]
    assert story.admin_key.read_text() == key
    story.lab.run(SERVER, "test ! -e /var/lib/gpufleet")


def test_a_restore_with_the_wrong_key_or_in_check_mode_changes_nothing(story, tmp_path):
    source = {"restore_src": str(story.backup)}
    (other := tmp_path / "other.key").write_text(str(pyrage.x25519.Identity.generate()))
    assert "does not open" in story.run("restore", ok=False, restore_key_file=str(other), **source).output
    story.run("restore", "--check", hosts=[SERVER], **source)
    story.lab.run(SERVER, "test ! -e /var/lib/gpufleet")


@pytest.mark.parametrize("opener", ["key", "passphrase", "nothing"])
def test_a_restore_onto_the_reimaged_server_brings_the_node_and_its_tunnel_back(story, tmp_path, opener):
    source = story.folder / "by-passphrase.tar.gz" if opener == "passphrase" else story.backup
    if opener == "nothing":
        # What is inside is a backup as the first release wrote them.
        with tarfile.open(source) as tar:
            plain = pyrage.decrypt(tar.extractfile("backup.tar.gz.age").read(), [story.identity()])
        (source := tmp_path / "plain.tar.gz").write_bytes(plain)
    (secret := tmp_path / "secret.yml").write_text(f"restore_passphrase: !unsafe '{PASSPHRASE}'")
    story.lab.reset([SERVER])
    story.assert_no_secret(story.run("restore", "-vvv", "-e", f"@{secret}", restore_src=str(source)).output)
    assert story.authority() == (story.folder / "authority").read_text()
    story.assert_node_works()


def test_with_consent_a_new_cluster_is_founded_and_the_old_key_is_kept(story):
    story.lab.reset([SERVER])
    key = story.admin_key.read_text()
    refused = story.run("site", ok=False, gpufleet_allow_new_cluster=True).problems(NODE)
    assert "gpufleet_allow_rejoin=true" in refused[0]["fix"]
    assert key in [kept.read_text() for kept in story.folder.glob("admin-key.*~")]


def test_with_consent_the_node_moves_to_it_with_its_volumes(story):
    assert "pvc-1_team_results" in story.run("site", gpufleet_allow_rejoin=True).output
    story.assert_node_works()
    assert not any(story.run("site", gpufleet_allow_rejoin=True, gpufleet_allow_new_cluster=True).changes.values())


def test_an_unguarded_server_that_lost_its_data_starts_over_only_with_consent_and_an_owner_follows(story):
    authority = story.authority()
    unguard = "rm /etc/systemd/system/k3s.service.d/gpufleet-data.conf && systemctl daemon-reload"
    story.lab.run(
        SERVER, f"systemctl stop k3s && mv /var/lib/rancher /var/lib/away && {unguard} && systemctl start k3s"
    )
    assert story.refusal(SERVER, hosts=[SERVER])["code"] == "data_missing"
    story.run("site", hosts=[SERVER], gpufleet_allow_new_cluster=True)
    assert story.authority() != authority

    token = re.search(r"gft1_\w+", story.out(SERVER, "gpufleet user add ada && gpufleet node token create --owner ada"))
    install = "gpufleet node install --token-file - --yes --allow-remote-admin"
    assert "add --rejoin" in story.lab.run(NODE, install, input=token[0], check=False).stderr
    story.lab.run(NODE, f"{install} --rejoin", input=token[0], timeout=2 * PATIENCE)
    story.assert_node_works()


def test_after_an_uninstall_a_cluster_is_founded_unasked_again(story):
    story.lab.down([NODE])
    story.lab.kubectl("delete", "node", NODE, host=SERVER)
    story.run("uninstall", hosts=[SERVER], uninstall_delete_cluster=True, uninstall_force=True)
    story.run("site", "--check", hosts=[SERVER])
    assert len(list(story.folder.glob("admin-key.deleted-*~"))) == 1
