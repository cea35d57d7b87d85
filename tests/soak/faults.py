"""What owners, admins and bad luck do to a machine. Most of it lasts until a later step ends it, so faults overlap.

A machine runs one command at a time, in a thread of its own, while the steps go on.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.service import nodes
from ansible_collections.gpufleet.core.plugins.module_utils.service.work.finding import patiently

from lab import network, rewiring, sleep
from lab.system import wait_until
from tests.slow.vms.switching import CARDS, FIRST, PATIENCE
from tests.soak.fleet import HUB, MACHINES, ON_DEMAND, is_outage

ON_NODES = ("gpufleet-guardian", "gpufleet-vm-cards") * 3 + ("k3s-agent", "gpufleet-protection", "'gpufleet-tunnel@*'")
ON_THE_HUB = ("gpufleet-hub", "gpufleet-worker") * 2 + ("gpufleet-sshd", "gpufleet-tunnel-keeper")
BOOT = "systemctl -q is-active systemd-user-sessions && cat /proc/sys/kernel/random/boot_id"
STATE = "/var/lib/gpufleet"
# A really full disk would be that of the machine under the lab, so the state moves to a small file system.
_MOVING = """set -e; exec 9<>/run/gpufleet.lock; flock 9; mkdir -p /run/soak-disk /run/soak-small
running=$(systemctl list-units --plain --no-legend --state=active,activating gpufleet-{guardian,vm-cards}.service |
  cut -d' ' -f1); [ -z "$running" ] || { systemctl stop $running; trap 'systemctl start $running || true' EXIT; }
"""
FILL = f"""{_MOVING}mount --bind {STATE} /run/soak-disk; mount --make-private /run/soak-disk
mount -t tmpfs -o size=1m soak /run/soak-small; cp -a {STATE}/. /run/soak-small
mount --bind /run/soak-small {STATE}; umount /run/soak-small
cat /dev/zero >>{STATE}/filler || true; ! echo more >{STATE}/probe && rm {STATE}/probe"""
MOVE_BACK = f"""mountpoint -q {STATE} || exit 0
{_MOVING}rm -f {STATE}/filler; find /run/soak-disk -type f -delete; cp -a {STATE}/. /run/soak-disk
umount -l {STATE}; umount /run/soak-disk"""


class Kind(NamedTuple):
    cards: int
    """How many the deck has."""
    lasts: tuple[int, ...] = ()
    """The choices, in steps."""
    at_once: bool = False
    """It does not wait for the machine's command."""
    is_out: bool = False
    """Nothing else can be done on the machine meanwhile."""
    not_with: tuple[str, ...] = ()


KINDS = {
    "kill": Kind(110, at_once=True),
    "kill_on_server": Kind(26, at_once=True),
    "kill_server": Kind(5, at_once=True),
    "owner_use": Kind(80, (2, 5, 20), at_once=True),
    "admin_pause": Kind(22, (1, 4, 12), at_once=True),
    "owner_pause": Kind(22, (1, 4, 12)),
    "policy": Kind(24),
    "reclaim": Kind(10, (2, 12)),
    "share": Kind(10, (10, 40)),
    "switch": Kind(8, (5, 100)),
    "disk": Kind(10, (5, 25)),
    # The longest is enough for the node to count as lost.
    "cut": Kind(12, (2, 5, 10, 20, 100), at_once=True),
    "address": Kind(7, at_once=True, not_with=("cut",)),
    "sleep": Kind(8, (5, 20), is_out=True),
    "reboot": Kind(5, (1,), is_out=True, not_with=("disk",)),
    "power": Kind(5, (1, 15), is_out=True, not_with=("disk",)),
    "leave": Kind(3, (1,), is_out=True),
}
# Their ends are commands that need the cluster.
ONLINE = ("owner_pause", "share", "switch")


class Task(NamedTuple):
    kind: str
    is_end: bool
    outcome: Future


class Machine:
    """`begin_KIND` is given dice and the fault's record, and returns what is to be run. `end_KIND` is run.

    Either gives a refusal, or nothing. A fault that has not ended, because its command was refused, is ended again.
    """

    def __init__(self, fleet, name, find):
        self.fleet, self.lab, self.name, self.find = fleet, fleet.lab, name, find
        self.faults = fleet.state.setdefault("faults", {}).setdefault(name, {})
        self.task, self._thread = None, ThreadPoolExecutor(1)

    @property
    def is_out(self):
        return any(KINDS[kind].is_out for kind in self.faults)

    @property
    def is_calm(self):
        return not (self.faults or self.task)

    def stands(self, kind):
        """Its command has succeeded, and its end has not been asked for."""
        return self.faults.get(kind, {}).get("stands", False)

    def can_begin(self, kind):
        wanted = KINDS[kind]
        if self.is_out or self.faults.keys() & {kind, *wanted.not_with}:
            return False
        return self.is_calm if kind == "leave" else wanted.at_once or not self.task

    def can_end(self, kind):
        if (self.is_out and not KINDS[kind].is_out) or (kind in ONLINE and "cut" in self.faults):
            return False
        return KINDS[kind].at_once or not self.task

    def begin(self, kind, dice):
        fault = {}
        work = getattr(self, f"begin_{kind}")(dice, fault)
        told = " ".join(map(str, fault.values()))
        if lasts := KINDS[kind].lasts:
            self.faults[kind] = fault | {"due": self.fleet.state["step"] + dice.choice(lasts)}
        self._start(kind, False, work)
        return f"{self.name}: {kind} {told}"

    def end(self, kind):
        fault = self.faults[kind]
        fault |= {"stands": False, "due": self.fleet.state["step"] + 5}
        self._start(kind, True, lambda: getattr(self, f"end_{kind}")(fault))
        return f"{self.name}: end {kind}"

    def collect(self, wait=False):
        if self.task and (wait or self.task.outcome.done()):
            task, self.task = self.task, None
            self._note(task.kind, task.is_end, task.outcome.result)

    def _start(self, kind, is_end, work):
        if KINDS[kind].at_once:
            self._note(kind, is_end, work)
        else:
            self.task = Task(kind, is_end, self._thread.submit(work))

    def _note(self, kind, is_end, outcome):
        try:
            refusal = outcome()
        except Exception as error:
            refusal = f"{type(error).__name__}: {error}"
            if not is_outage(error):
                self.find(f"{self.name}: {'the end of ' * is_end}{kind} broke with {refusal}")
        if refusal:
            print(f"    {self.name}: {'end ' * is_end}{kind} was refused: {refusal[:400]}")
        self.fleet.counts[f"{'end ' * is_end}{kind}{' refused' * bool(refusal)}"] += 1
        if not refusal and is_end:
            del self.faults[kind]
        elif not refusal and kind in self.faults:
            self.faults[kind]["stands"] = True

    def command(self, words, host=None, in_part=""):
        """A fault may make it fail, but only with an error of its own. With the words `in_part` it has not done all."""
        done = self.lab.run(host or self.name, f"gpufleet {words}", check=False)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, f"{words}: {done.stderr}"
        assert not done.returncode or "Error: " in done.stderr, f"{words}: {done.stderr}"
        if done.returncode:
            return done.stderr.rpartition("Error: ")[2].strip()
        return done.stdout.strip() if in_part and in_part in done.stdout else None

    def shell(self, script):
        self.lab.run(self.name, script)

    def begin_kill(self, dice, fault, host=None, units=ON_NODES):
        fault["unit"] = dice.choice(units)
        script = f"systemctl kill --kill-whom=main --signal=KILL {fault['unit']}"
        return lambda: self.lab.run(host or self.name, script, check=False).stderr.strip()

    def begin_kill_on_server(self, dice, fault):
        return self.begin_kill(dice, fault, HUB, ON_THE_HUB)

    def begin_kill_server(self, dice, fault):
        return self.begin_kill(dice, fault, HUB, ["k3s"])

    def begin_owner_use(self, dice, fault):
        fault["minor"] = dice.randrange(len(CARDS))
        return lambda: self.shell(f"systemd-run -q --collect -u owner lab-program {fault['minor']}")

    def end_owner_use(self, _):
        self.shell("systemctl kill -s KILL owner; systemctl stop owner; true")

    def begin_admin_pause(self, *_):
        return lambda: nodes.pause(self.fleet.admin, self.name) and None

    def end_admin_pause(self, _):
        nodes.resume(self.fleet.admin, self.name)

    def begin_owner_pause(self, *_):
        return lambda: self.command("node pause", in_part="tells the cluster as soon as it can")

    def end_owner_pause(self, _):
        return self.command("node resume", in_part="Any hold that the cluster has")

    def begin_policy(self, dice, fault):
        fault |= {"scope": dice.choice(["card"] * 4 + ["node"]), "conflict": dice.choice(("wait", "evict"))}
        return lambda: self.command(f"node config --scope {fault['scope']} --on-conflict {fault['conflict']}")

    def begin_reclaim(self, dice, fault):
        fault["cards"] = dice.sample(CARDS, dice.randint(1, 2))
        return lambda: self.command(f"node reclaim --gpu {','.join(fault['cards'])}")

    def end_reclaim(self, _):
        return self.command("node reclaim --release")

    def begin_share(self, dice, fault):
        fault["slices"] = dice.choice((2, 3))
        return lambda: self._slice(fault["slices"])

    def end_share(self, _):
        return self._slice(1)

    def _slice(self, slices):
        return self.command(f"sharing set {self.name} --time-slicing {slices} --timeout 15", HUB)

    def begin_switch(self, dice, fault):
        fault["card"] = card = dice.choice(CARDS)
        fault["mode"] = "vfio" if card == FIRST else dice.choice(("vfio", "vfio", "nvidia"))
        return lambda: self._switch(fault["mode"], card)

    def end_switch(self, fault):
        return self._switch("nvidia", FIRST) if fault["card"] == FIRST else self.command(ON_DEMAND)

    def _switch(self, mode, card):
        return self.command(f"node gpu-mode {mode} --gpu {card} --evict --timeout 60 --allow-display --yes")

    def begin_disk(self, *_):
        return lambda: self.shell(FILL)

    def end_disk(self, _):
        self.shell(MOVE_BACK)

    def begin_cut(self, *_):
        return lambda: self.lab.link(self.name, up=False)

    def end_cut(self, _):
        self.lab.link(self.name, up=True)

    def begin_address(self, dice, fault):
        free = {network.address(100 + 50 * MACHINES.index(self.name) + each) for each in range(50)}
        fault["address"] = dice.choice(sorted(free - {self.lab.host(self.name).address}))
        return lambda: rewiring.readdress(self.lab, self.name, fault["address"])

    def begin_sleep(self, *_):
        def fall_asleep():
            if self.lab.run(self.name, f"test -e {sleep.FOLDER}", check=False).returncode:
                sleep.Sleeper(self.lab, self.name)
            self.shell(f"systemctl suspend; timeout 60 sh -c 'until [ -e {sleep.FOLDER}/asleep ]; do sleep .2; done'")

        return fall_asleep

    def end_sleep(self, _):
        self.shell(f"rm -f {sleep.FOLDER}/asleep; while systemctl list-jobs | grep -q suspend; do sleep .2; done")

    def begin_reboot(self, *_):
        return lambda: self._reboot(self.lab.run(self.name, BOOT).stdout)

    def _reboot(self, before):
        self.lab.run(self.name, "systemctl reboot", check=False)
        self._await_boot(before)

    def end_reboot(self, _):
        self._await_boot()

    def begin_power(self, *_):
        return lambda: self.lab.power_off(self.name)

    def end_power(self, _):
        self.lab.power_on(self.name)
        self._await_boot()

    def _await_boot(self, before=""):
        wait_until(
            lambda: self.lab.run(self.name, BOOT, check=False).stdout not in ("", before), PATIENCE, "it to boot"
        )

    def begin_leave(self, *_):
        return lambda: self._play("uninstall", uninstall_force=True, uninstall_timeout=180)

    def end_leave(self, _):
        self._play("install")
        self.fleet.state["addresses"] |= self.fleet.settle_in(self.name)

    def _play(self, playbook, **variables):
        patiently(lambda: nodes.listing(self.fleet.admin))
        self.fleet.play(playbook, [HUB, self.name], "--limit", self.name, **variables)
