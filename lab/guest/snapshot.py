"""Prints what is on a lab host, one `kind item` to a line, for comparing before with after."""

import hashlib
import os
import re
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The kernel's, and the lab's own.
SKIPPED = (
    "/dev",
    "/proc",
    "/sys",
    "/run/motd.dynamic",  # Each SSH login writes it, the one that takes this snapshot too.
    "/opt/k8s",
    "/opt/lab",
    "/opt/lab-images",
    "/opt/lab-python",
    "/var/lib/lab-disk",
    "/run/lab-cards",
    "/run/lab-nvidia",
)
LISTINGS = {
    "unit": "systemctl list-unit-files --no-legend | awk '$2 != \"transient\" {print $1, $2}'",
    "active": "systemctl list-units --no-legend --plain --state=active,failed -t service,timer,slice | cut -d' ' -f1",
    "package": "dpkg-query --show --showformat='${Package} ${Version} ${db:Status-Status}\\n'",
    "user": "cat /etc/passwd /etc/group",
    "mount": "findmnt --raw --noheadings -o TARGET,FSTYPE",
    "interface": "ip -oneline address | awk '{print $2, $4}'; ip -oneline link | cut -d' ' -f2",
    "route": "ip route; ip -6 route",
    "rule": "nft --stateless list ruleset | grep -v '^[[:space:]]*}*$'",
    "sysctl": "sysctl -a --pattern 'forward|redirects|localnet|bridge-nf|conntrack_tcp_timeout|panic|overcommit_m'",
    "cgroup": "find /sys/fs/cgroup -maxdepth 2 -name 'kube*'",
}


def files(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            if entry.path in SKIPPED:
                continue
            status = entry.stat(follow_symlinks=False)
            content = ""
            if entry.is_symlink():
                content = str(Path(entry).readlink())
            elif entry.is_file() and entry.path.startswith(("/etc/", "/var/lib/gpufleet/")):
                content = hashlib.sha256(Path(entry).read_bytes()).hexdigest()[:12]
            elif entry.is_file():
                content = f"{status.st_size} {status.st_mtime_ns}"
            yield f"{entry.path} {stat.filemode(status.st_mode)} {status.st_uid}:{status.st_gid} {content}"
            if entry.is_dir(follow_symlinks=False):
                yield from files(entry.path)


def main() -> None:
    for line in files("/"):
        print("file", line)
    for kind, command in LISTINGS.items():
        listing = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True, check=False)
        if listing.returncode and listing.stderr:
            raise SystemExit(f"`{command}` failed: {listing.stderr}")
        for line in listing.stdout.splitlines():
            print(kind, re.sub(r"\s+", " ", line).strip())


if __name__ == "__main__":
    main()
