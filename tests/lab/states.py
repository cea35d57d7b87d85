"""Descriptions of lab hosts that can be compared, and a way to kill a run."""

import json
import os
import random
import re
import signal
import time

from lab.playbook import started

HOSTS = ("hub", "ws", "a100")
# The first line of each task that changes much, in the order in which they come.
KILL_POINTS = (
    "Install gpufleet's own code",
    "Install the NVIDIA driver",
    "Set up the first k3s server",
    "Set up the k3s agents",
    "Offer the GPUs to the cluster",
)
_FILES = r"""
cd /; find etc usr/local opt/gpufleet var/lib/gpufleet -xdev \( -name __pycache__ -o -name site-packages \) -prune \
  -o -printf '%p %y %m %u %l\n' | sort
"""
_TEXTS = "cat /var/lib/gpufleet/manifest.json /etc/rancher/k3s/config.yaml /etc/systemd/system/k3s*.service"
# A login's unit lives only as long as one connection, such as the servers' probe of a tunnel.
# gpufleet-passthrough.service runs for a moment after a boot, and gpufleet-servers.service every few minutes.
_UNITS = r"""systemctl list-units --plain --no-legend 'k3s*' 'gpufleet*' 'nvidia*' |
  awk '$4 != "dead" && $1 !~ /^gpufleet-(login@|passthrough|servers\.service)/ {print $1, $3}'"""


def roles_run(run, host):
    """Those of whose tasks the host ran one, apart from asking about the cluster."""
    names = {re.match(r"(?:gpufleet\.core\.(\w+) : )?", result["task"])[1] for result in run.results[host]}
    return names - {None, "cluster_info"}


def starts(lab, hosts=HOSTS):
    """The boot, and the present start of each unit that stays running. Any restart changes it."""
    command = f"""{_UNITS} | while read -r unit _; do echo "$unit $(systemctl show -P InvocationID "$unit")"; done
      cat /proc/sys/kernel/random/boot_id"""
    found = {host: set(lab.run(host, command).stdout.splitlines()) for host in hosts}
    assert all(any(line.startswith("k3s") for line in lines) for lines in found.values()), found
    return found


def disk_state(lab, hosts=HOSTS):
    """Every file with its size and time, but for logs and what a login itself leaves."""
    command = r"""cd /; find . -xdev \( -path ./var/log -o -path ./var/tmp -o -path ./var/lib/wtmpdb \
      -o -path ./var/lib/lastlog -o -name .ansible \) -prune -o ! -type d -printf '%p %s %T@\n' -o -print | sort"""
    return {host: set(lab.run(host, command).stdout.splitlines()) for host in hosts}


def fleet_state(lab, hosts=HOSTS):
    """What two installs on the same machines have in common. Keys, their digests and tunnel ports are masked."""
    state = set()
    for host in hosts:
        text = lab.run(host, f"{_FILES}\n{_TEXTS}; {_UNITS}; dpkg-query -W -f '${{Package}} ${{Status}}\\n'").stdout
        state |= {
            f"{host}: {line}" for line in re.sub(r"[0-9A-Za-z+/]{43,}=*|\b2200[0-9]\b", "MASKED", text).splitlines()
        }
    for item in json.loads(lab.kubectl("get", "nodes,secrets,deployments", "-A", "-o", "json").stdout)["items"]:
        gpus = item.get("status", {}).get("allocatable", {}).get("nvidia.com/gpu")
        selector = item.get("spec", {}).get("template", {}).get("spec", {}).get("nodeSelector")
        state.add(f"{item['kind']} {item['metadata']['name']} {gpus} {selector}")
    return state


def kill_site_at(lab, point, hosts=HOSTS):
    """Kill the controller a seeded time into a task. At every other point its modules on the hosts die too."""
    with started("site", lab.inventory(hosts)) as (process, run):
        for line in process.stdout:
            run.output += line
            if line.startswith("TASK") and point in line and "Validating" not in line:
                break
        time.sleep(random.Random(point).uniform(0.5, 2.5))
        assert process.poll() is None, run.output
        os.killpg(process.pid, signal.SIGKILL)
        if KILL_POINTS.index(point) % 2 == 0:
            for host in hosts:
                holders = "find /proc/[0-9]*/fd -lname /run/gpufleet.lock 2>/dev/null | cut -d/ -f3"
                lab.run(host, f"{holders} | xargs -r kill -KILL", check=False)
    assert not run.recap
