"""The lab's own promises, on a private lab with one host, so that a lab in use is not disturbed."""

import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from lab import cgroups, machine_state, mirror, network, paths, supervisor
from lab.control import BOOT_ID, CommandFailed, Lab
from lab.system import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="the lab needs root")]


@contextmanager
def private_lab():
    # Not tmp_path: that is too long for socket names, and may lie on a tmpfs.
    lab = Lab(Path(tempfile.mkdtemp(prefix="lab-", dir="/var/tmp")))
    try:
        yield lab
    finally:
        lab.down()
        with suppress(FileNotFoundError):
            lab.directory.rmdir()


@pytest.fixture(scope="module")
def private():
    with private_lab() as lab:
        lab.up(["hub"])
        yield lab


def ansible(lab, *args, inventory=None):
    done = subprocess.run(
        ["ansible", "-i", inventory or lab.inventory(), "hub", "--become", *args],
        env={**os.environ, "GPUFLEET_LAB_DIR": str(lab.directory)},
        input="",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def processes_naming(text):
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if text.encode() in (process / "cmdline").read_bytes():
                found.add(int(process.name))
    return found


def test_down_leaves_nothing_behind():
    before = machine_state.snapshot()
    with private_lab() as lab:
        (host,) = lab.up(["hub"])
        tag = host.cgroup.rpartition("-")[0]

        def changes():
            # Another lab on this machine may start and stop hosts meanwhile.
            lines = machine_state.differences(before, machine_state.snapshot())
            foreign = [line for line in lines if cgroups.PREFIX in line or "bridge.ns" in line]
            return [line for line in lines if line not in foreign or tag in line or str(lab.directory) in line]

        lab.reboot("hub")
        lab.run("hub", "ip link add extra0 type bridge && ip route add blackhole 192.0.2.0/24")
        lab.run("hub", "iptables -A INPUT -s 192.0.2.1 -j DROP && echo 1 >/proc/sys/net/ipv4/ip_forward")
        lab.run("hub", "echo 77 >/proc/sys/kernel/panic && mount -t tmpfs tmpfs /mnt && systemd-run sleep infinity")
        assert {line.split()[1] for line in changes()} == {"mounts:", "cgroups:"}

        # With its processes and its one mount gone, nothing can hold one of the lab's namespaces.
        guest = cgroups.processes(supervisor.cgroups_of(host))
        helpers = processes_naming(str(lab.directory))
        assert len(guest) > 4
        assert {host.supervisor.pid, mirror.daemon(lab.directory).pid} <= helpers
        lab.down()

        assert changes() == []
        assert not lab.directory.exists()
        assert [pid for pid in guest if Path(f"/proc/{pid}").exists()] == []
        assert processes_naming(str(lab.directory)) == set()


def test_two_callers_can_start_one_lab_at_once():
    with private_lab() as lab, ThreadPoolExecutor() as pool:
        list(pool.map(lab.up, [["one=server"], ["two=server", "one=server"]]))
        assert {host.address for host in lab.hosts().values()} == {"10.77.0.21", "10.77.0.22"}
        assert "SSH-2.0" in lab.run("one", f"head -1 </dev/tcp/{lab.host('two').address}/22").stdout
        lab.down(["one"])
        assert list(lab.hosts()) == ["two"]
        assert lab.run("two", "hostname").stdout == "two\n"


def test_a_second_up_restarts_nothing(private):
    before = private.run("hub", BOOT_ID).stdout, mirror.daemon(private.directory).pid
    private.up(["hub"])
    assert (private.run("hub", BOOT_ID).stdout, mirror.daemon(private.directory).pid) == before


def test_a_host_boots_cleanly(private):
    assert private.run("hub", "systemctl is-system-running --wait", check=False).stdout == "running\n"


def test_run_carries_input_and_reports_failure(private):
    assert private.run("hub", "id -un; cat", input="text").stdout == "root\ntext"
    with pytest.raises(CommandFailed, match="exited 3:\nreason"):
        private.run("hub", "echo reason >&2; exit 3")


def test_a_host_is_kept_from_the_machine(private):
    writable = "find /proc/sys -path /proc/sys/net -prune -o -type f -writable -exec stat -fc %T {} +"
    assert set(private.run("hub", writable).stdout.split()) == {"tmpfs"}
    assert private.run("hub", "find /dev -type b").stdout == ""
    assert "sysfs" not in private.run("hub", "stat -fc %T /sys/bus/pci /sys/bus/pci/devices").stdout
    assert private.run("hub", "test -w /opt/lab/lab", check=False).returncode == 1


def test_the_mirror_serves_signed_packages_and_wheels_that_fit(private):
    assert private.run("hub", "dpkg -s python3-venv", check=False).returncode == 1
    private.run("hub", "apt-get update --error-on=any && apt-get install -y python3-venv && python3 -m venv /tmp/v")
    source = f"--no-index --find-links {mirror.URL}/wheels/ --trusted-host {network.GATEWAY}"
    pip = f"/tmp/v/bin/pip install --dry-run --require-hashes {source}"
    lock = (paths.CHECKOUT / "roles/runtime/files/requirements.txt").read_text()
    assert "msgspec" in private.run("hub", f"cat >/tmp/lock && {pip} -r /tmp/lock", input=lock).stdout


def test_ansible_reboots_a_host_through_the_example_inventory(private):
    private.run("hub", "touch /root/kept /var/lib/lab-disk/kept /run/lost && ip route add blackhole 192.0.2.0/24")
    before = private.run("hub", BOOT_ID).stdout
    ansible(private, "-m", "reboot", inventory=paths.CHECKOUT / "inventories/lab")
    assert private.run("hub", BOOT_ID).stdout != before
    private.run("hub", "test -e /root/kept -a -e /var/lib/lab-disk/kept -a ! -e /run/lost")
    assert "blackhole" not in private.run("hub", "ip route").stdout


def test_reset_makes_a_host_bare_and_ansible_follows(private):
    ansible(private, "-a", "cp /etc/hostname /root/mark")
    private.run("hub", "touch /var/lib/lab-disk/mark /var/lib/kubelet/mark")
    private.reset(["hub"])
    assert "mark" not in ansible(private, "-a", "ls /root /var/lib/lab-disk /var/lib/kubelet")


def test_a_power_cut_keeps_the_disk(private):
    before = private.run("hub", f"touch /root/kept; {BOOT_ID}").stdout
    private.power_off("hub")
    assert private.run("hub", "true", check=False).returncode == 255
    private.power_on("hub")
    assert private.run("hub", f"test -e /root/kept && {BOOT_ID}").stdout != before


def test_a_host_that_shuts_itself_down_stays_off(private):
    private.run("hub", "systemctl poweroff", check=False)
    wait_until(lambda: not private.host("hub").supervisor.pid, 120, "hub to power off")
    private.power_on("hub")
    assert private.run("hub", "hostname").stdout == "hub\n"


def test_a_pulled_cable_leaves_the_host_running(private):
    before = private.run("hub", BOOT_ID).stdout
    private.link("hub", up=False)
    assert private.run("hub", "true", check=False).returncode == 255
    private.link("hub", up=True)
    assert private.run("hub", BOOT_ID).stdout == before


def test_up_recovers_from_killed_helpers(private):
    daemons = [private.host("hub").supervisor, mirror.daemon(private.directory)]
    for daemon in daemons:
        os.kill(daemon.pid, signal.SIGKILL)
    wait_until(lambda: not any(daemon.pid for daemon in daemons), 30, "the helpers to die")
    private.up(["hub"])
    assert (
        "Codename: trixie" in private.run("hub", f"busybox wget -qO- {mirror.URL}/debian/dists/trixie/Release").stdout
    )


def test_a_host_behind_nat_reaches_out_and_cannot_be_reached(private):
    (home,) = private.up(["home=workstation:nat"])
    hub = private.host("hub")

    def connects(host, address, port):
        return private.run(host, f"timeout 2 bash -c '</dev/tcp/{address}/{port}'", check=False).returncode == 0

    try:
        assert private.run("home", f"busybox wget -qO- {home.neighbour}").stdout == "neighbour\n"
        assert connects("home", hub.address, 22)
        # Even a host that knows the way to the LAN is turned away.
        private.run("hub", f"ip route add {home.address} via {network.address(home.number)}")
        assert not connects("hub", home.address, 22)
        private.link("home", up=False)
        assert not connects("home", hub.address, 22)
        assert connects("home", home.neighbour, 80)
    finally:
        private.run("hub", f"ip route del {home.address}", check=False)
        private.down(["home"])
    assert not home.router.pid
