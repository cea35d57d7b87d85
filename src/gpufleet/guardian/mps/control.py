"""Starts one card's control daemon as a service of its own, sets its limits, and says how a container reaches it.

NVIDIA's plugin also puts the card in the compute mode EXCLUSIVE_PROCESS. That is left alone here: it would refuse the
owner's own programs a context.
"""

import re

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.products import TOO_OLD_FOR_MPS
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.mps_daemons import (
    ROOT,
    SECONDS,
    Daemon,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import SYSTEM_PATH, Host, Result
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.systemd import HARDENING
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.cdi import Spec

from ..hardware.nvml import Driver, Facts

PROGRAM = "nvidia-cuda-mps-control"
# Where CUDA looks by default, so a program that has lost its environment still finds the daemon.
PIPES = "/tmp/nvidia-mps"
# Older cards and drivers have no limits, and older cards not even an address space for each client.
FIRST_CAPABILITY, FIRST_CUDA = 7, 11050
# With it, one server takes clients of all user ids. A daemon that is too old for it exits at once.
MANY_USERS = "-M"
_PARTS = {"nvidia-mps": 0o755, "shm": 0o1777, "log": 0o700}
_LABEL = ",context=system_u:object_r:container_file_t:s0"
# Tenants talk to it, and it is root.
_CONFINED = (
    "ProtectSystem=strict",
    "ProtectHome=yes",
    "ProtectControlGroups=yes",
    "ProtectKernelTunables=yes",
    "NoNewPrivileges=yes",
    "CapabilityBoundingSet=CAP_SETUID CAP_SETGID CAP_KILL CAP_CHOWN CAP_FOWNER CAP_DAC_OVERRIDE CAP_SYS_PTRACE",
    "RestrictAddressFamilies=AF_UNIX AF_NETLINK",
    *HARDENING.splitlines(),
)


def obstacle(facts: Facts, driver: Driver | None, installed: bool) -> str:
    """Why the card cannot have shares with limits. Empty if it can."""
    if facts.compute_major < FIRST_CAPABILITY:
        return TOO_OLD_FOR_MPS
    if driver and driver.cuda < FIRST_CUDA:
        return f"MPS has no limit on memory in driver {driver.version}"
    return "" if installed else f"{PROGRAM} is not installed, which on Debian is in the package nvidia-cuda-mps"


def container_edits(daemon: Daemon) -> Spec:
    """A client only connects to a socket among the pipes. Were they writable, it could lay links for the daemon."""
    places = (("nvidia-mps", PIPES, "ro"), ("shm", "/dev/shm", "rw"))
    return {
        # The second also binds a client that gets in between a daemon's start and its limits.
        "env": [f"CUDA_MPS_PIPE_DIRECTORY={PIPES}", f"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0={daemon.memory_mib}M"],
        "mounts": [
            {
                "hostPath": f"{daemon.folder}/{part}",
                "containerPath": place,
                "options": [access, "nosuid", "nodev", "noexec", "bind"],
            }
            for part, place, access in places
        ],
    }


def is_running(host: Host, daemon: Daemon) -> bool:
    """systemd keeps this link while the unit runs."""
    return host.exists(f"/run/systemd/units/invocation:{daemon.unit}")


def start(host: Host, daemon: Daemon) -> None:
    """Its folder stays if it is there, since running containers have it mounted."""
    folder = host.path(daemon.folder)
    host.path(ROOT).mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    if not host.names(daemon.folder):
        options = "size=25%,mode=0755,nosuid,nodev,noexec" + _LABEL * host.exists("/sys/fs/selinux/enforce")
        mount = ("--quiet", "--collect", "--type=tmpfs", f"--options={options}", "tmpfs", str(folder))
        _checked(host.run("systemd-mount", *mount, timeout=SECONDS), f"{daemon.folder} cannot be mounted")
    for part, mode in _PARTS.items():
        (folder / part).mkdir(exist_ok=True)
        (folder / part).chmod(mode)
    environment = {
        "PATH": SYSTEM_PATH,
        "CUDA_VISIBLE_DEVICES": daemon.uuid,
        "CUDA_MPS_PIPE_DIRECTORY": PIPES,
        "CUDA_MPS_LOG_DIRECTORY": "/tmp/log",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(daemon.threads),
    }
    properties = ("Type=forking", "TimeoutStopSec=3", f"BindPaths={folder}:/tmp {folder}/shm:/dev/shm", *_CONFINED)
    service = (
        *("systemd-run", "--quiet", "--collect", f"--unit={daemon.unit}", f"--description=MPS on {daemon.uuid}"),
        *(f"--property={each}" for each in properties),
        *(f"--setenv={name}={value}" for name, value in environment.items()),
        *(host.which(PROGRAM) or PROGRAM, "-d"),
    )
    if not host.run(*service, MANY_USERS, timeout=SECONDS).ok:
        daemon.stop(host)
        if not host.run(*service, timeout=SECONDS).ok:
            raise FleetError(f"it does not start; see `journalctl -u {daemon.unit}`")


def set_limits(host: Host, daemon: Daemon) -> None:
    """And read them back, since the daemon accepts a bad value in silence. It rounds what it shows down to GiB."""
    memory, threads = "default_device_pinned_mem_limit 0", "default_active_thread_percentage"
    tell(host, daemon, f"set_{memory} {daemon.memory_mib}M", f"set_{threads} {daemon.threads}")
    answer = " ".join(tell(host, daemon, f"get_{memory}", f"get_{threads}").split())
    shown = re.fullmatch(r"([0-9]+)([MG]) ([0-9]+)(?:\.0*)?", answer)
    meant = shown and (daemon.memory_mib >> (10 if shown[2] == "G" else 0), daemon.threads)
    if not shown or (int(shown[1]), int(shown[3])) != meant:
        raise FleetError(f"it was given {daemon.memory_mib}M and {daemon.threads}%, and shows {answer[:80]!r}")


def tell(host: Host, daemon: Daemon, *commands: str) -> str:
    script = f'printf "%s\\n" "$@" | CUDA_MPS_PIPE_DIRECTORY="$0" {PROGRAM}'
    result = host.run("sh", "-c", script, str(host.path(daemon.folder) / "nvidia-mps"), *commands, timeout=SECONDS)
    return _checked(result, "it does not answer").out


def _checked(result: Result, failure: str) -> Result:
    if not result.ok:
        raise FleetError(f"{failure}: {result.tail(1).removesuffix('.')}")
    return result
