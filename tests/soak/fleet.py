"""The soak's hosts, the ways to them, and its state, which is a file in the lab's folder."""

import json
import select
import shlex
import subprocess
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import parse_key
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient

from gpufleet.client import Client
from lab import ssh
from lab.control import CommandFailed, Lab
from lab.network import GATEWAY
from lab.playbook import run_playbook
from lab.system import LabError, write
from tests.slow.vms.switching import CARDS, SECOND, WHOLLY

HUB, DESK, RACK = "khub", "kdesk", "krack"
MACHINES, POOLS = (DESK, RACK), ("alpha", "beta")
SHAPES = [f"{HUB}=server", f"{DESK}=workstation", f"{RACK}=workstation"]
VARIABLES = {"gpufleet_kubevirt": True, "gpufleet_lent": f"{{{{ inventory_hostname == '{DESK}' }}}}"}
ON_DEMAND = f"node gpu-mode auto --gpu {SECOND} --yes"
LOOK = Path(__file__).with_name("look.py").read_text()


def is_outage(error):
    """What a user is told while the server restarts."""
    return isinstance(error, ApiUnreachable) or (isinstance(error, Denied) and error.status in (502, 503, 504))


class Keyboards(Lab):
    """Commands reach a host as its owner's do, whatever becomes of its network."""

    def login(self, name):
        host = self.host(name)
        relay = shlex.join(["nsenter", f"--net={host.side_door}", "socat", "-", "TCP:127.0.0.1:22,nodelay"])
        return ssh.command(host, "-o", f"ProxyCommand={relay}", "-o", f"ControlPath={self.directory}/ssh/{name}")

    def run(self, host, command, check=True, input=None, timeout=900):
        argv = [*self.login(host), command]
        done = subprocess.run(argv, input=input or "", capture_output=True, errors="replace", timeout=timeout)
        if check and done.returncode:
            raise CommandFailed(done.returncode, f"{host}: {command}", done.stdout, done.stderr)
        return done


class Sight:
    """One look at a machine."""

    def __init__(self, seen, addresses):
        self.disks, self.pods = seen["disks"], seen["pods"]
        self.modes = {
            card: next((mode for mode, words in WHOLLY.items() if found == words), None)
            for card, found in seen["bindings"].items()
        }
        self.guests = {each["pod"]: each["name"] for each in seen["holders"] if each["kind"] == "guest"}
        self.holders = {card: {} for card in CARDS}
        """By card and pod."""
        for each in seen["holders"]:
            for card in each["cards"]:
                self.holders[addresses.get(card, card)][each["pod"]] = each


class Fleet:
    def __init__(self, folder):
        self.lab = Keyboards(folder)
        self.folder = self.lab.directory / "soak"
        self._file, self._lookers = self.folder / "state.json", {}
        self.state = json.loads(self._file.read_text()) if self._file.exists() else {}
        self.counts = self.state["counts"] = Counter(self.state.get("counts"))

    def save(self):
        write(self._file, json.dumps(self.state), 0o600)

    def play(self, playbook, hosts=(HUB, *MACHINES), *args, **variables):
        run = run_playbook(playbook, self.lab.inventory(hosts), *args, extra_vars=VARIABLES | variables)
        if run.code:
            raise LabError(f"`{playbook}` failed:\n{run.output[-3000:]}")
        return run

    def settle_in(self, name):
        """What its owner or admin does after an install. Returns its cards' addresses, by UUID."""
        opening = [f"node protect --allow {GATEWAY}"] * (name == DESK)
        for words in (*opening, "node config --grace 5s --quiet 1s", ON_DEMAND):
            self.lab.run(name, f"gpufleet {words}")
        cards = json.loads(self.lab.run(name, "gpufleet node gpu-mode status -o json").stdout)["cards"]
        return {card["uuid"]: card["address"] for card in cards}

    def session(self, key):
        # Outside the lab's network, its addresses are somebody else's.
        assert Path("/proc/self/ns/net").samefile(self.lab.bridge.namespace), "Run this under `scripts/lab exec`."
        return Client(HubClient([f"{self.lab.host(HUB).address}:8443"], parse_key(key).pin, key, 30))

    @cached_property
    def admin(self):
        return self.session((self.lab.directory / f"{HUB}.admin-key").read_text().strip())

    @cached_property
    def api(self):
        assert self.admin
        self.lab.kubectl_command(HUB)
        return KubeClient(self.lab.host(HUB).folder / "kubeconfig")

    def look(self, name):
        """Through a process that stays there, and is started anew after a boot."""
        for _ in range(3):
            if name not in self._lookers:
                argv, pipe = [*self.lab.login(name), f"python3 -c {shlex.quote(LOOK)}"], subprocess.PIPE
                self._lookers[name] = subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0)
            looker = self._lookers[name]
            with suppress(OSError, ValueError):
                looker.stdin.write(f"{' '.join(CARDS)}\n".encode())
                if select.select([looker.stdout], [], [], 60)[0]:
                    return Sight(json.loads(looker.stdout.readline()), self.state["addresses"])
            looker.kill()
            self._lookers.pop(name).wait()
        raise LabError(f"{name} cannot be looked at.")

    def gather(self, label):
        """Keeps each host's journal and the cluster's objects."""
        folder, kinds = self.folder / label, "nodes,pods,gpujobs,gpuvms,vm,vmi,pvc,pv,events"
        for name in (HUB, *MACHINES):
            script = "ps -efww; cat /run/gpufleet-*/status.json; journalctl -o short-precise -n 30000"
            write(folder / f"{name}.log", self.lab.run(name, script, check=False).stdout)
        with suppress(LabError):
            write(folder / "objects.yaml", self.lab.kubectl("get", kinds, "-Aoyaml", host=HUB).stdout)
        return folder
