"""A workstation in the soak: what has been done to it, and what its own processes show."""

import json
from collections import defaultdict

from tests.slow.vms.switching import CARDS, Workstation

STATE = "/var/lib/gpufleet"
# A really full disk would be that of the machine under the lab, so the state moves to a small file system.
FILL = f"""mountpoint -q {STATE} || {{
  mkdir -p /run/soak-disk; mount --bind {STATE} /run/soak-disk; mount --make-private /run/soak-disk
  mount -t tmpfs -o size=1m soak {STATE}; cp -a /run/soak-disk/. {STATE}; systemctl try-restart gpufleet-guardian; }}
cat /dev/zero >>{STATE}/filler; ! echo more >{STATE}/probe && rm {STATE}/probe"""
MOVE_BACK = f"""rm -f {STATE}/filler; mountpoint -q {STATE} || exit 0
find /run/soak-disk -type f -delete; cp -a {STATE}/. /run/soak-disk; umount -l {STATE}; umount /run/soak-disk
systemctl try-restart gpufleet-guardian"""
# Each job writes down its name and the card that it was given, and its first process is `sleep 987654`.
JOBS = """for pid in $(grep -lsa '^sleep.987654' /proc/[0-9]*/cmdline | cut -d/ -f3); do
  cat /proc/$pid/root/tmp/given 2>/dev/null; done; true"""


class Machine(Workstation):
    def __init__(self, cluster, name):
        super().__init__(cluster)
        self.name, self.member, self.cut, self.full = name, False, False, False
        self.paused, self.owner_on = set(), None
        self.slices, self.most_slices = 1, 1
        self.addresses, self.jobs = {}, set()

    def joined(self):
        cards = json.loads(self.run("gpufleet node gpu-mode status -o json").stdout)["cards"]
        self.member, self.addresses = True, {card["uuid"]: card["address"] for card in cards}

    def fill_disk(self):
        self.run(FILL)
        self.full = True

    def free_disk(self):
        self.run(MOVE_BACK)
        self.full = False

    def end_owners_program(self):
        self.run("systemctl stop owner", check=False)
        self.owner_on = None

    def holders(self):
        """By card, the jobs and VMs whose processes run now."""
        found = defaultdict(set)
        for name, given in map(str.split, self.run(JOBS).stdout.splitlines()):
            found[self.addresses.get(given, given)].add(name)
        assert set(found) <= set(CARDS), found
        return found

    def check_no_card_is_given_twice(self):
        holders = self.holders()
        for card, names in holders.items():
            # Fewer slices end no job, so only a newcomer can be one too many.
            if names - self.jobs:
                assert len(names) <= self.most_slices, f"{self.name}: {card} was given to {names}"
            needed = {"vfio" if name.startswith("vm") else "nvidia" for name in names}
            assert needed == {self.mode(card)}, f"{self.name}: {names} have {card}, which is in {self.mode(card)} mode"
        self.jobs = set().union(*holders.values())
