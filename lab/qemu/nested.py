"""One lab host inside the guest, whose kernel has cgroup v2 and whose init is systemd, as most machines have.

It is `scripts/lab up` without the mirror, which would take many minutes to fill under emulation.
"""

import shlex
import subprocess
import tempfile
from pathlib import Path

from lab import aptrepo, hosts, images, kubernetes, paths, prerequisites, rootfs, ssh, state, supervisor
from lab.control import Lab
from lab.qemu.guest import BOOT_SECONDS, Guest
from lab.standins import nvidia
from lab.system import LabError, locked, wait_until

HOST = "hub"
FOLDER = Path("/var/lib/gpufleet-lab")


def up(guest: Guest) -> None:
    # The guest can only read the cache.
    with locked(paths.cache_dir()):
        prerequisites.install()
    kubernetes.ensure()
    images.ensure(rootfs.ensure())
    aptrepo.key()
    with tempfile.TemporaryDirectory() as root:
        nvidia.prepare_root(Path(root))
    guest.share()
    guest.run(_python("nested.boot()"), timeout=2 * BOOT_SECONDS)


def down(guest: Guest) -> None:
    guest.run(_python("nested.Lab(nested.FOLDER).down()"))


def run(guest: Guest, command: str) -> subprocess.CompletedProcess[str]:
    """Run shell text as root in the lab host."""
    return guest.run(
        shlex.join(["ssh", "-F", f"{FOLDER}/ssh_config", "-l", "root", "-oServerAliveInterval=0", HOST, command])
    )


def boot() -> None:
    """This part runs in the guest."""
    lab = Lab(FOLDER)
    with locked(FOLDER):
        state.claim(FOLDER)
        (host,) = hosts.plan(FOLDER, [HOST], lab.hosts())
        lab.bridge.create()
        host.save()
        ssh.configure(FOLDER, [host])
        supervisor.start(host)

    def answers() -> bool:
        if not host.supervisor.pid:
            raise LabError(f"{HOST} stopped while booting. {host.supervisor.log_tail()}")
        # Asking over SSH would take the one emulated processor from the boot.
        return "Multi-User System" in host.supervisor.log.read_text(errors="replace")

    wait_until(answers, BOOT_SECONDS, f"{HOST} to boot")


def _python(statement: str) -> str:
    variables = [
        f"PYTHONPATH={paths.CHECKOUT}",
        f"GPUFLEET_LAB_CACHE={paths.cache_dir()}",
        "PYTHONPYCACHEPREFIX=/var/cache/python",
    ]
    return shlex.join(["env", *variables, "python3", "-c", f"from lab.qemu import nested; {statement}"])
