"""The lab on cgroup v2, under systemd, which the machine that runs the other tests may have neither of."""

from lab import images
from lab.qemu import nested

LIMIT = 64 * 2**20
# As the k3s stand-in has it: snapshots cannot sit on the host's overlay root.
CONTAINERD = "systemd-run --quiet -pType=notify -pDelegate=yes containerd --root /var/lib/lab-disk/containerd"
LOOK = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max"


def test_a_lab_host_boots_on_cgroup_v2_and_runs_a_container_under_a_limit(guest):
    assert guest.run("stat -fc %T /sys/fs/cgroup").stdout.strip() == "cgroup2fs"
    nested.up(guest)
    assert {"cpu", "memory", "pids"} <= set(nested.run(guest, "cat /sys/fs/cgroup/cgroup.controllers").stdout.split())

    nested.run(guest, f"{CONTAINERD} && ctr --connect-timeout 10m images import /opt/lab-images/busybox.tar")
    cgroups = "--mount type=cgroup2,src=cgroup2,dst=/sys/fs/cgroup,options=ro"
    inside = nested.run(guest, f"ctr run --rm --memory-limit {LIMIT} {cgroups} {images.NAME} limited sh -c '{LOOK}'")
    assert inside.stdout.split() == [str(LIMIT)]

    nested.down(guest)
    assert guest.run("find /sys/fs/cgroup -path '*gpufleet-lab*' -name cgroup.procs -exec cat {} +").stdout == ""
