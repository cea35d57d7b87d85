"""The stand-in for kube-router, which enforces NetworkPolicy inside k3s. netpol_rules.py says what it lets through."""

import re
import subprocess
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import kube, log, processes
from .netpol_rules import HOOKS, PASSED, POD_CHAIN, POLICY_CHAIN, Chains, World, chains

_WATCHED = {
    "pods": "/api/v1/pods",
    "namespaces": "/api/v1/namespaces",
    "policies": "/apis/networking.k8s.io/v1/networkpolicies",
}
_FULL_SYNC_SECONDS = 300
_ACCEPT = "KUBE-ROUTER rule to explicitly ACCEPT traffic that comply to network policies"


def run(api: kube.Client, service_cidr: str, node_ips: Sequence[str]) -> None:
    seen: dict[str, list[kube.Object]] = {}
    changed = threading.Event()

    def follow(kind: str) -> None:
        for objects in api.snapshots(_WATCHED[kind], key="uid"):
            seen[kind] = [objects[uid] for uid in sorted(objects)]
            changed.set()

    # As k3s does, so that traffic between the pods of one bridge is filtered. Each network namespace has its own.
    Path("/proc/sys/net/bridge/bridge-nf-call-iptables").write_text("1")
    for kind in _WATCHED:
        processes.background(partial(follow, kind))
    log.info("Starting network policy controller")
    loaded: Chains = {}
    while True:
        if not changed.wait(_FULL_SYNC_SECONDS):
            loaded = {}
        changed.clear()
        if len(seen) == len(_WATCHED) and (wanted := chains(World(**seen), service_cidr, node_ips)) != loaded:
            loaded = wanted if load(wanted) else {}


def load(wanted: Chains) -> bool:
    saved = subprocess.run(["iptables-save", "-t", "filter"], capture_output=True, text=True, check=False).stdout
    restore = ["iptables-restore", "--wait", "--noflush"]
    done = subprocess.run(restore, input=script(wanted, saved), capture_output=True, text=True, check=False)
    if done.returncode:
        log.error(f"Aborting sync. Failed to run iptables-restore: {done.stderr}")
    return done.returncode == 0


def script(wanted: Chains, saved: str) -> str:
    """One transaction. Naming a chain empties it."""
    stale = sorted(set(re.findall(rf"^:((?:{POD_CHAIN}|{POLICY_CHAIN})\S+)", saved, re.MULTILINE)) - wanted.keys())
    lines = [f":{chain} - [0:0]" for chain in (*wanted, *stale)]
    lines += [f"-A {chain} {rule}" for chain, rules in wanted.items() for rule in rules]
    for hook, chain in HOOKS.items():
        jump = f'-m comment --comment "kube-router netpol" -j {chain}'
        accept = f'-m comment --comment "{_ACCEPT}" -m mark --mark {PASSED} -j ACCEPT'
        # The jump goes back to the top, since kube-proxy also inserts its own there.
        lines += [f"-D {hook} {jump}"] * (f"-A {hook} {jump}" in saved) + [f"-I {hook} 1 {jump}"]
        lines += [f"-A {hook} {accept}"] * (f"-A {hook} {accept}" not in saved)
    return "\n".join(["*filter", *lines, *(f"-X {chain}" for chain in stale), "COMMIT\n"])
