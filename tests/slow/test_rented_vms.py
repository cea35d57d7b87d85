"""A member's VMs, with guests that boot: on a lent machine behind NAT, whose card changes its mode on demand.

The tests are the steps of one story.
"""

import json
import re
import shlex

import pytest
from playwright.sync_api import expect

from lab import doorway, pods, rewiring
from lab.network import GATEWAY
from lab.system import wait_until
from lab.terminal import Terminal
from lab.vms.serving import serve
from tests import browsing
from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play  # noqa: F401
from tests.slow.vms.switching import FIRST, SECOND, Workstation

PATIENCE = 900
SETTINGS = {
    "gpufleet_kubevirt": True,
    "gpufleet_flannel_backend": "wireguard-native",
    "gpufleet_lent": "{{ 'gpufleet_nodes' in group_names }}",
}
# Its unit notes each shutdown that the guest has had the time for.
SCRIPT = """id -un >/started\r
printf '%s\\n' '[Service]' RemainAfterExit=yes ExecStart=true 'ExecStop=sh -c "echo clean >>/stops"' \\\r
  >/etc/systemd/system/note.service\r
systemctl add-wants multi-user.target note && systemctl start note\r
"""


class Fleet(Cluster):
    """Its members are plain users of the server, who have a login and nothing else."""

    def do(self, script, user="ada", check=True, input=None):
        command = f"runuser -l {user} -c {shlex.quote(script)}"
        return self.lab.run(self.hub, command, check=check, input=input, timeout=PATIENCE)

    def inside(self, script):
        return self.do(f"gpufleet vm ssh box -- {shlex.quote(script)}").stdout

    def status(self, kind, name):
        return json.loads(self.do(f"gpufleet {kind} status {name} -o json").stdout)

    def once(self, kind, name, state):
        wait_until(lambda: self.status(kind, name)["state"] == state, PATIENCE, f"{name} to be {state}")
        return self.status(kind, name)

    def run_job(self, name):
        self.do(f"gpufleet job run -d --no-upload --name {name} --image {pods.IMAGE} -- sleep 9999")

    def hours(self):
        return json.loads(self.do("gpufleet usage --by user -o json").stdout)["gpu_hours"]


@pytest.fixture(scope="module")
def fleet(lab, play):  # noqa: F811
    made = Fleet(lab, "r")
    with lab.borrowed([f"{made.hub}=server", f"{made.node}=workstation:nat"]):
        for name in made.hosts:
            rewiring.provide_wireguard(lab, name)
        play("site", made.hosts, extra_vars=SETTINGS)
        for user, pool in (("ada", "alpha"), ("cy", "beta")):
            lab.run(made.hub, f"gpufleet pool set {pool} --quota gpu=3 --open {GATEWAY}")
            Terminal(lab, made.hub, user).close()
            key = json.loads(lab.run(made.hub, f"gpufleet user add {user} --pool {pool} -o json").stdout)["key"]
            made.do("umask 077; cat >key; gpufleet login --key-file key", user, input=key)
        lab.run(made.node, f"gpufleet node protect --allow {GATEWAY}")
        try:
            yield made
        finally:
            print(lab.run(made.hub, "journalctl -u gpufleet-worker -n 80 --no-pager", check=False).stdout)
            print(lab.run(made.node, "journalctl -u gpufleet-vm-cards -n 60 --no-pager", check=False).stdout)


@pytest.fixture(scope="module")
def machine(fleet):
    return Workstation(fleet)


def test_a_vm_gets_a_card_with_no_admins_help_while_a_job_runs_on(fleet, machine):
    assert "gpufleet node gpu-mode auto" in fleet.do("gpufleet vm create --cpu 1 --memory 1G", check=False).stderr
    machine.run(f"gpufleet node config --keep {SECOND}")
    machine.await_counts(1, 0)
    fleet.run_job("stays")
    fleet.once("job", "stays", "running")
    machine.run(f"gpufleet node config --keep none && gpufleet node gpu-mode auto --gpu {SECOND} --yes")
    machine.await_counts(2, 0)
    image = serve(fleet.lab, "debian")
    fleet.do("cat >setup.sh; echo 'write_files: [{path: /own, content: mine}]' >own.yaml", input=SCRIPT)
    options = f"--cpu 1 --memory 1G --disk 3G --image {image.url} --image-sha256 {image.sha256} --name box"
    assert "must stay off those" in fleet.do(f"gpufleet vm create {options} --no-lent", check=False).stderr
    options += " --startup-script setup.sh --cloud-init own.yaml"
    made = fleet.do(f"gpufleet vm create --gpu 1 --hours 8 {options} && gpufleet vm ssh -- id -un")
    print(made.stderr)
    assert made.stdout.split() == ["box", "member"]
    assert "Only lent machines can run it" in made.stderr
    assert (machine.mode(FIRST), machine.mode(SECOND)) == ("nvidia", "vfio")
    job = fleet.status("job", "stays")
    assert (job["state"], len(job["attempts"])) == ("running", 1)


def test_its_first_boot_gives_it_its_disk_its_driver_and_the_members_setup(fleet):
    assert "status: done" in fleet.inside("cloud-init status --wait || sudo tail -n 40 /var/log/cloud-init-output.log")
    assert fleet.inside("cat /started /own").split() == ["root", "mine"]
    assert fleet.inside("lsblk -bdno SIZE /dev/vda").strip() == str(3 * 2**30)
    assert int(fleet.inside("df --output=size -m / | tail -n 1")) > 2800
    assert (
        fleet.inside("dpkg-query -Wf '${db:Status-Status} ' nvidia-kernel-dkms libcuda1").split() == ["installed"] * 2
    )
    assert fleet.do("gpufleet vm ssh -- exit 7", check=False).returncode == 7


def test_scp_works_by_the_entry_and_a_changed_host_key_is_refused(fleet):
    host = fleet.do("gpufleet vm ssh-config").stdout.strip()
    fleet.do(f"head -c 2M /dev/urandom >blob; scp blob {host}:kept")
    assert fleet.do(f"ssh {host} cat kept | cmp - blob").returncode == 0
    key = "/etc/ssh/ssh_host_ed25519_key"
    fleet.inside(f"sudo sh -c \"cp {key} {key}.pub /root; rm {key}; ssh-keygen -qN '' -t ed25519 -f {key}\"")
    fleet.inside("sudo systemctl restart ssh")
    refused = [fleet.do(f"{way} true", check=False) for way in ("gpufleet vm ssh --", f"ssh {host}")]
    with_console(fleet, "sudo sh -c 'cp /root/ssh_host* /etc/ssh; systemctl restart ssh'; echo $((6 * 7))", "42")
    assert [(each.returncode, "Host key verification failed" in each.stderr) for each in refused] == [(255, True)] * 2
    assert fleet.inside("echo again") == "again\n"


def with_console(fleet, command, expected):
    """In a terminal."""
    terminal = Terminal(fleet.lab, fleet.hub, "ada")
    screen = terminal.start("gpufleet vm console")
    screen.expect(r"with the password (\S+)")
    password = screen.match[1]
    for question, answer in (("leaves.", ""), ("login: ", "member"), ("Password: ", password), ("~$ ", command)):
        screen.expect_exact(question)
        screen.send(f"{answer}\r")
    screen.expect_exact(expected)
    screen.send("exit\r")
    screen.expect_exact("login: ")
    screen.send("\x1d")
    screen.expect_exact("[exit 0]")
    terminal.close()


def test_the_console_works_in_chromium_and_another_pool_gets_neither(fleet):
    for words in ("ssh box --pool alpha", "console box --pool alpha", "proxy box --pool alpha", "ssh box"):
        assert "There is no VM 'box'" in fleet.do(f"gpufleet vm {words}", "cy", check=False).stderr
    with doorway.opened(fleet.lab, fleet.hub) as address, browsing.chromium() as browser:
        with browsing.tab(browser, address) as page:
            browsing.sign_in(page, fleet.do("cat key").stdout)
            page.goto("/vms/alpha/box")
            page.get_by_role("link", name="Console").click()
            expect(page.locator(".console")).to_have_attribute("data-state", "open")
            password = page.locator("#password").text_content()
            for keys, shown in (("", "login:"), ("member", "Password:"), (password, "~$"), ("echo $((7 * 7))", "49")):
                page.keyboard.type(f"{keys}\n")
                expect(page.locator("#screen")).to_contain_text(shown)
            browsing.check_both(page, "vm-console")
        with browsing.tab(browser, address) as page:
            browsing.sign_in(page, fleet.do("cat key", "cy").stdout)
            assert page.request.get("/vms/alpha/box/console").status == 404
            opens = """() => new Promise((done) => Object.assign(
                new WebSocket(`wss://${location.host}/vms/alpha/box/console`, "plain.kubevirt.io"),
                { onopen: () => done(true), onerror: () => done(false) }))"""
            assert page.evaluate(opens) is False


def test_a_file_survives_a_stop_and_a_rental_ends_with_a_warning_and_a_clean_shutdown(fleet):
    assert "box is stopped. It is kept until" in fleet.do("gpufleet vm stop").stderr
    fleet.do("gpufleet vm start --hours 1")
    assert fleet.do("gpufleet vm ssh -- cat kept | cmp - blob").returncode == 0
    assert fleet.inside("cat /stops") == "clean\n"
    terminal = Terminal(fleet.lab, fleet.hub, "ada")
    screen = terminal.start("gpufleet vm ssh")
    screen.expect_exact("member@box:~$")
    # No test waits for an hour, so the rental is cut down to what it has run, and half a minute.
    record = json.loads(fleet.kubectl("get", "gpuvm", "box", "-nalpha", "-ojson").stdout)
    seconds = int(fleet.lab.run(fleet.hub, "date +%s").stdout) - int(record["status"]["attempt"]["started"]) + 30
    patch = json.dumps({"spec": {"rental": {"seconds": seconds}}})
    fleet.kubectl("patch", "gpuvm", "box", "-nalpha", "--type=merge", f"--patch={patch}")
    screen.expect_exact("The rental of this VM ends in 1 min.")
    screen.expect(re.escape("[exit "))
    terminal.close()
    assert fleet.once("vm", "box", "stopped")["message"] == "Its rental has ended."


def test_its_owners_reclaim_shuts_it_down_and_the_ledger_has_its_hours(fleet, machine):
    fleet.do("gpufleet job cancel stays")
    fleet.do("gpufleet vm start --hours 2")
    assert fleet.inside("cat /stops") == "clean\n" * 2
    before = fleet.hours()
    machine.run(f"gpufleet node reclaim --gpu {SECOND}")
    assert machine.mode(SECOND) == "nvidia"
    assert "owner took the card back" in fleet.once("vm", "box", "stopped")["message"]
    fleet.do("gpufleet vm start --no-wait")
    wait_until(lambda: "owner" in fleet.status("vm", "box")["message"], PATIENCE, "it to wait for the owner")
    machine.run("gpufleet node reclaim --release")
    assert fleet.inside("cat /stops") == "clean\n" * 3
    wait_until(lambda: fleet.hours() > before, PATIENCE, "the ledger to count the VM, which alone has a card")


def test_after_its_deletion_a_waiting_job_gets_the_card(fleet, machine):
    for name in ("first", "second"):
        fleet.run_job(name)
    fleet.once("job", "first", "running")
    assert fleet.status("job", "second")["state"] == "waiting"
    fleet.do("gpufleet vm delete box --yes")
    fleet.once("job", "second", "running")
    assert (machine.mode(SECOND), len(fleet.status("job", "first")["attempts"])) == ("nvidia", 1)
    assert fleet.kubectl("get", "pvc,vm,vmi,secrets", "-nalpha", "-oname").stdout == ""


def test_an_image_that_cannot_be_used_is_named_as_the_cause(fleet):
    fleet.do("gpufleet job cancel first; gpufleet job cancel second")
    tiny = serve(fleet.lab, "tiny")
    causes = {
        f"{tiny.url}.missing": "404",
        # The mirror speaks no TLS. Without its certificates, curl would not come as far as finding that out.
        f"https://{GATEWAY}:80/": "curl: (35)",
        f"{tiny.url} --image-sha256 {'0' * 64}": "another SHA-256",
        f"http://{GATEWAY}/": "no qcow2 file",
        serve(fleet.lab, "debian").url: "larger than the disk",
    }
    for image, cause in causes.items():
        made = fleet.do(f"gpufleet vm create --name bad --cpu 1 --memory 256M --disk 64M --image {image}", check=False)
        assert (made.returncode, cause in made.stderr) == (1, True), made.stderr
        fleet.do("gpufleet vm delete bad --yes")


def test_a_program_rents_one_whose_guest_then_powers_off(fleet, machine):
    machine.allow()
    image = serve(fleet.lab, "debian").url
    program = f"""
import subprocess
from gpufleet import Vms
vms = Vms()
vms.create("box", hours=1, cpu=1, memory="1G", disk="2G", driver=False, image="{image}")
vms.wait("box")
subprocess.run([*vms.ssh_command("box"), "uname", "-s"], check=True)
"""
    assert fleet.do("/opt/gpufleet/venv/bin/python", input=program).stdout == "Linux\n"
    greeting = "until read -r line </dev/tcp/127.0.0.1/2222; do sleep 0.2; done 2>/dev/null; echo $line; kill $!"
    forwarded = f"gpufleet vm ssh -L 2222:localhost:22 -- sleep 600 & {greeting}"
    assert fleet.do(f"bash -c {shlex.quote(forwarded)}").stdout.startswith("SSH-2.0")
    fleet.do("gpufleet vm ssh -- sudo poweroff", check=False)
    assert fleet.once("vm", "box", "stopped")["message"] == "It was shut down from inside."
