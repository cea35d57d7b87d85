"""An owner lends a bare workstation behind NAT, typing only what the invitation and docs/lend/owner.md say.

The tests are the steps of one story, so each builds on those before it. With -s they print what the owner saw.
"""

import json
import os
import re

import pytest

from lab.terminal import Terminal

USER = "ada"
YES = {"Go ahead? [y/N] ": "y\r"}
SECRET = "is not shown): "
GPU = "nvidia.com/gpu"
PLAYBOOK = f"""
- hosts: owner_{USER}
  gather_facts: false
  tasks:
    - ansible.builtin.copy: {{content: an admin was here, dest: /run/visited, mode: "0644"}}
"""


class Story:
    def __init__(self, cluster, home):
        self.cluster, self.lab, self.home = cluster, cluster.lab, home
        self.terminal = Terminal(self.lab, home, USER)
        self.secrets = []

    def type(self, command, answers=None, code=0):
        screen = self.terminal.type(command, answers, code).screen
        print(screen)
        return screen

    def operator(self, arguments, **options):
        return self.lab.run(self.cluster.hub, f"gpufleet {arguments}", **options).stdout

    def root(self, command, **options):
        return self.lab.run(self.home, command, **options).stdout

    def token(self, options=""):
        """Its id and its text."""
        screen = self.type(f"gpufleet node token create {options}".strip())
        self.secrets.append(re.search(r"^gft1_\w+$", screen, re.MULTILINE)[0])
        return re.search(r"Token (\w+)", screen)[1], self.secrets[-1]

    def footprint(self):
        return self.root("cat /var/lib/gpufleet/manifest.json; ls -A /etc/gpufleet /etc/systemd/system")

    def node(self):
        found = self.cluster.kubectl("get", "node", self.home, "-o", "json", "--ignore-not-found").stdout
        return json.loads(found or "{}")


@pytest.fixture(scope="module")
def story(cluster, request):
    """With LAB_KEEP, a failure leaves the workstation up."""
    lab, home = cluster.lab, f"{cluster.prefix}home"

    def clear():
        lab.down([home])
        cluster.kubectl("delete", "pod", "on-loan", "--ignore-not-found", "--force")
        lab.run(cluster.hub, f"gpufleet node delete {home} --release --yes; gpufleet user remove {USER}", check=False)

    if os.environ.get("LAB_KEEP"):
        clear()
    lab.up([f"{home}=workstation:nat"])
    told = Story(cluster, home)
    yield told
    told.terminal.close()
    if not (os.environ.get("LAB_KEEP") and request.session.testsfailed):
        clear()


def test_the_invitation_installs_the_command_and_logs_in(story):
    invitation = story.operator(f"user add {USER}")
    (install,) = re.findall(r"^sudo python3 .*?(?=\n\n)", invitation, re.MULTILINE | re.DOTALL)
    (login,) = re.findall(r"^gpufleet login .*", invitation, re.MULTILINE)
    key = invitation.split()[-1]
    story.secrets.append(key)
    assert "is installed" in story.type(install)
    assert story.root("find /opt/gpufleet /usr/local/bin/gpufleet ! -type l '(' ! -user root -o -perm /022 ')'") == ""
    screen = story.type(login, {SECRET: f"{key}\r"})
    assert f"as {USER}, an owner" in screen and key not in screen
    assert "Only an admin" in story.type("gpufleet user list", code=1)


def test_prepare_needs_no_flags_and_one_reboot(story):
    assert "Reboot this machine" in story.type("sudo gpufleet node prepare", YES, code=1)
    story.terminal.close()
    story.lab.reboot(story.home)
    story.terminal = Terminal(story.lab, story.home, USER)
    assert "prepared" in story.type("sudo gpufleet node prepare", YES)


def test_each_bad_token_gets_its_own_message_before_the_host_changes(story):
    before = story.footprint()
    _, expired = story.token("--ttl 1s")
    revoked_id, revoked = story.token()
    story.type(f"gpufleet node token revoke {revoked_id}")
    _, used = story.token()
    other = {"name": f"{story.home}-other", "machine_key": "gfm1_" + "0" * 64, "join": False}
    redeem = (
        "import sys; from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access "
        "import credentials, hub_client; "
        "t = credentials.parse_token(sys.stdin.read()); "
        f"hub_client.HubClient(t.addresses, t.pin, t.text).request('POST', '/registrations', {other})"
    )
    story.lab.run(story.cluster.hub, f'/opt/gpufleet/venv/bin/python -c "{redeem}"', input=used)
    try:
        cases = {"mistyped or cut short": used[:-1], "expired": expired, "revoked": revoked, other["name"]: used}
        for message, token in cases.items():
            screen = story.type("sudo gpufleet node install", {SECRET: f"{token}\r"}, code=1)
            assert message in screen and token not in screen
    finally:
        story.type(f"gpufleet node delete {other['name']}", YES)
        story.operator(f"node delete {other['name']} --release --yes")
    assert story.footprint() == before


def test_install_says_what_is_lent_and_joins(story):
    token_id, token = story.token()
    wrapped = f' "{token[:72]}\r{token[72:]}" \r'
    screen = story.type("sudo gpufleet node install", {SECRET: wrapped, **YES})
    terms = " ".join(screen.partition("Go ahead?")[0].split())
    assert f"{USER}'s machine {story.home}" in terms and "become root" in terms and "get no login" in terms
    assert "is now lent" in screen and token[72:] not in screen
    assert story.node()["status"]["allocatable"][GPU] == "2"
    listing = story.type("gpufleet node token list")
    assert re.search(rf"^{token_id} +{USER} +used +{story.home} ", listing, re.MULTILINE)
    assert "expired" in listing and "revoked" in listing
    assert "online" in story.type("gpufleet node status")


def test_a_pod_gets_a_card_and_cannot_reach_the_neighbour(story):
    neighbour = story.lab.host(story.home).neighbour
    story.root(f"busybox nc -w 5 {neighbour} 80 </dev/null")
    # Reaching the API shows that the probe and the pod's network work.
    places = {"neighbour": f"{neighbour} 80", "api": "$KUBERNETES_SERVICE_HOST 443"}
    probes = [f"nc -w 10 {place} </dev/null && echo reached {name}" for name, place in places.items()]
    container = {
        "name": "main",
        "image": "localhost/busybox:lab",
        "command": ["sh", "-c", f"{{ nvidia-smi -L; {'; '.join(probes)}; }} >/dev/termination-log; true"],
        "resources": {"limits": {GPU: 1}},
    }
    spec = {"restartPolicy": "Never", "nodeSelector": {"kubernetes.io/hostname": story.home}, "containers": [container]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "on-loan"}, "spec": spec}
    story.cluster.kubectl("create", "-f", "-", input=json.dumps(pod))
    story.cluster.kubectl("wait", "pod/on-loan", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=300s")
    field = "jsonpath={.status.containerStatuses[0].state.terminated.message}"
    seen = story.cluster.kubectl("get", "pod", "on-loan", "-o", field).stdout
    assert seen.count("RTX 4090") == 1
    assert re.findall(r"reached (\S+)", seen) == ["api"]


def test_an_admin_runs_a_playbook_through_the_tunnel_once_the_owner_allows_it(story):
    def visit():
        inventory = "{plugin: gpufleet.core.fleet, kubeconfig: /etc/rancher/k3s/k3s.yaml}"
        script = f"""folder=$(mktemp -d); trap 'rm -r $folder' EXIT; cd $folder
            echo '{inventory}' >fleet.yml; cat >visit.yml
            HOME=$folder LC_ALL=C.UTF-8 /opt/gpufleet/venv/bin/ansible-playbook -i fleet.yml visit.yml </dev/null"""
        return story.lab.run(story.cluster.hub, script, input=PLAYBOOK, check=False)

    assert "UNREACHABLE" in visit().stdout
    assert "can log in here as root" in story.type("sudo gpufleet node install --allow-remote-admin --yes")
    done = visit()
    assert done.returncode == 0, done.stdout + done.stderr
    assert story.root("cat /run/visited") == "an admin was here"


def test_pause_and_resume(story):
    story.type("gpufleet node pause")
    assert story.node()["spec"]["unschedulable"]
    assert "draining: held by owner" in story.type("gpufleet node status")
    story.type("gpufleet node resume")
    assert "unschedulable" not in story.node()["spec"]
    assert "online" in story.type("sudo gpufleet node status")


def test_no_secret_was_left_on_the_machine_but_the_login(story):
    search = "grep -rlsF -f - /etc /var/log /var/lib/gpufleet /tmp /var/tmp /root /home"
    found = story.root(search, input="\n".join(story.secrets), check=False)
    assert found.split() == [f"/home/{USER}/.config/gpufleet/login.json"]
    journal = story.root("journalctl --no-pager --all")
    assert not any(secret in journal for secret in story.secrets)


def test_uninstall_takes_the_machine_back(story):
    story.type("sudo gpufleet node uninstall", YES)
    assert story.node() == {}
    assert story.cluster.kubectl("get", "noderegistration", story.home, "--ignore-not-found").stdout == ""
    units = story.root("systemctl list-units --plain --no-legend 'k3s*' 'gpufleet*'").splitlines()
    assert [line.split()[0] for line in units] == ["gpufleet-nvidia.service"]
    assert story.root("nvidia-smi -L").count("RTX 4090") == 2
    story.type("gpufleet logout")
    story.operator(f"user remove {USER}")
