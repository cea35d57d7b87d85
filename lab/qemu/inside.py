"""Runs in the guest: `scripts/lab up` and `down` for one host, without the mirror, which is too slow to fill there."""

from pathlib import Path

from lab import hosts, ssh, state, supervisor
from lab.network import Bridge
from lab.system import LabError, locked, wait_until

HOST = "hub"
FOLDER = Path("/var/lib/gpufleet-lab")
BOOT_SECONDS = 1800


def up() -> None:
    with locked(FOLDER):
        state.claim(FOLDER)
        (host,) = hosts.plan(FOLDER, [HOST], hosts.load(FOLDER))
        Bridge(FOLDER).create()
        host.save()
        ssh.configure(FOLDER, [host])
        supervisor.start(host)

    def booted() -> bool:
        if not host.supervisor.pid:
            raise LabError(f"{HOST} stopped while booting. {host.supervisor.log_tail()}")
        # Asking over SSH would take the one emulated processor from the boot.
        return "Multi-User System" in host.supervisor.log.read_text(errors="replace")

    wait_until(booted, BOOT_SECONDS, f"{HOST} to boot")


def down() -> None:
    supervisor.stop(hosts.load(FOLDER)[HOST])
