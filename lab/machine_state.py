"""What the lab must leave as it found it. `python -m lab.machine_state` prints a snapshot."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lab import cgroups
from lab.system import run

Snapshot = dict[str, list[str]]

# Writable entries that the kernel changes by itself, or that act when they are read.
RESTLESS = re.compile(r"kernel/(ns_last_pid|perf_event_max_sample_rate)|vm/stat_refresh")


def snapshot() -> Snapshot:
    parts = {
        "links": _links(),
        "routes": _routes(),
        "firewall": _firewall(),
        "mounts": _mounts(),
        "cgroups": _cgroups(),
        "sysctls": _sysctls(),
    }
    return {name: sorted(lines) for name, lines in parts.items()}


def differences(before: Snapshot, after: Snapshot) -> list[str]:
    return [
        f"{sign} {part}: {line}"
        for part in before
        for sign, these, those in (("-", before, after), ("+", after, before))
        for line in sorted(set(these[part]) - set(those[part]))
    ]


def _links() -> Iterator[str]:
    for link in json.loads(run("ip", "-json", "address")):
        addresses = [f"{entry['local']}/{entry['prefixlen']}" for entry in link["addr_info"] if entry]
        yield " ".join([link["ifname"], link["operstate"], f"mtu {link['mtu']}", *addresses])


def _routes() -> Iterator[str]:
    for line in (run("ip", "route", "show", "table", "all") + run("ip", "rule")).splitlines():
        yield re.sub(r" expires \S+", "", line)


def _firewall() -> Iterator[str]:
    """Rules as far as this machine has the tools to list them. The names of legacy tables need none."""
    if shutil.which("nft"):
        yield from run("nft", "--stateless", "list", "ruleset").splitlines()
    for family, tool in (("ip", "iptables-legacy-save"), ("ip6", "ip6tables-legacy-save")):
        names = Path(f"/proc/net/{family}_tables_names")
        if names.exists() and (tables := names.read_text().split()):
            yield from (f"{family} table {table}" for table in tables)
            if shutil.which(tool):
                yield from (line for line in run(tool).splitlines() if line.startswith("-"))


def _mounts() -> Iterator[str]:
    for line in Path("/proc/self/mounts").read_text().splitlines():
        yield " ".join(line.split()[:4])


def _cgroups() -> Iterator[str]:
    """Those that a lab, nspawn or kubelet would make. Others come and go with the machine's own work."""
    for folder, children, _ in os.walk(cgroups.ROOT):
        ours = [name for name in children if name.startswith((cgroups.PREFIX, "kubepods", "k8s.io", "payload"))]
        yield from (f"{folder}/{name}" for name in ours)
        children[:] = [name for name in children if name not in ours]


def _sysctls() -> Iterator[str]:
    for path in (*Path("/proc/sys").rglob("*"), Path("/sys/module/nf_conntrack/parameters/hashsize")):
        with suppress(OSError):  # some cannot be read, even by root
            if path.is_file() and path.stat().st_mode & 0o200 and not RESTLESS.search(str(path)):
                yield f"{path} = {' '.join(path.read_text(errors='replace').split())}"


if __name__ == "__main__":
    for part, lines in snapshot().items():
        print("".join(f"{part}: {line}\n" for line in lines), end="")
