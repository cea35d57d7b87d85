"""Whose a process is, what it holds, and which of that is use. The cgroup texts and the memory map are synthetic."""

import errno
import os
import struct

import pytest

from gpufleet.guardian.detect import holders, opens, scanner, usage
from gpufleet.guardian.detect.holders import Holders
from gpufleet.guardian.detect.processes import PidResolver, Proc, Process, pod_of
from gpufleet.guardian.detect.usage import Holder, Ignored, Listing, Use
from gpufleet.guardian.hardware import nvml_child

UID = "11111111-2222-3333-4444-555555555555"
SLICE = f"pod{UID.replace('-', '_')}.slice"
TRAIN = Process(7, "train")


@pytest.mark.parametrize("hierarchy", ["0:", "4:memory", "1:name=systemd"])
@pytest.mark.parametrize(
    "path",
    [
        f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-{SLICE}/cri-containerd-0a1b.scope",
        f"/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-{SLICE}/crio-0a1b.scope",
        f"/kubepods.slice/kubepods-{SLICE}/cri-containerd-0a1b.scope/init.scope",
        f"/kubepods/burstable/pod{UID}/0a1b",
        f"/kubepods/besteffort/pod{UID}/0a1b",
        f"/kubepods/pod{UID}/0a1b/kubepods/pod{UID.replace('1', '9')}/2c3d",
        f"/system.slice/containerd.service/kubepods-burstable-{SLICE}:cri-containerd:0a1b",
    ],
)
def test_a_pods_process_is_known_by_its_cgroup(hierarchy, path):
    assert pod_of(f"9:rdma:/\n{hierarchy}:{path}\n") == UID


@pytest.mark.parametrize(
    "path",
    [
        "/system.slice/docker-0a1b.scope",
        "/docker/0a1b",
        "/machine.slice/machine-qemu\\x2d1\\x2dwin.scope/libvirt/emulator",
        f"/machine.slice/machine-libpod_pod_{UID}.slice/libpod-0a1b.scope",
        f"/system.slice/docker-0a1b.scope/kubepods.slice/kubepods-{SLICE}/cri-containerd-2c3d.scope",
        f"/docker/0a1b/kubepods/pod{UID}/2c3d",
        f"/user.slice/user-1000.slice/user@1000.service/kubepods-{SLICE}",
    ],
)
def test_the_owners_containers_vms_and_own_clusters_are_the_owners(path):
    assert pod_of(f"0::{path}\n") == ""


def test_the_rule_knows_a_name_that_the_kernel_cut_short_and_the_guardians_own_child():
    names = ("nvidia-persiste", nvml_child.NAME, "my-long-monitor", "nvidia-smith", "python3")
    counted = [name for name in names if Ignored(("my-long-monitor-name",)).counts(Process(1, name))]
    assert counted == ["nvidia-smith", "python3"]
    assert not Ignored().counts(Process(1, "MainThread", program="gnome-shell"))


@pytest.mark.parametrize(
    ("listing", "listed", "expected"),
    [
        (None, set(), [False]),
        (Listing(99, ()), {7}, [False]),  # NVML has hung since before the open.
        (Listing(102, ()), set(), [False]),
        (Listing(102, ()), {7}, []),
        (Listing(111, ()), set(), []),
        (Listing(100.1, (TRAIN,)), {7}, [True]),
        (Listing(102, None), set(), [False]),
        (Listing(999, None), set(), [True]),
    ],
)
def test_only_an_answer_of_nvmls_lets_go_of_a_held_card(listing, listed, expected):
    found = usage.uses(0, listing, [Holder(TRAIN, {0: 100})], listed, Ignored())
    assert found == tuple(Use(TRAIN, certain) for certain in expected)


def test_a_listed_process_keeps_its_identity_while_it_exits_and_an_unseen_one_is_the_owners(host, programs):
    resolver, pod = PidResolver(Proc(str(host.path("/proc")))), programs.start(cgroup=f"0::/kubepods/pod{UID}/0a1b")
    assert [(p.name, p.pod) for p in resolver.resolve("card", [pod.pid, 1])] == [("train", UID)]
    pod.kill()
    os.waitid(os.P_PID, pod.pid, os.WEXITED | os.WNOWAIT)
    host.put(f"/proc/{pod.pid}/cgroup", "4:memory:/")
    assert [(p.name, p.pod) for p in resolver.resolve("card", [pod.pid, 1])] == [("train", UID), ("?", "")]


def test_a_mapping_counts_after_its_descriptor_is_closed(host, programs):
    nodes = {host.path(f"/dev/nvidia{minor}").stat().st_rdev: minor for minor in range(4)}
    names = ("/dev/nvidia2 (deleted)", "/dev/nvidiactl", "/home/ada/nvidia3", "/usr/lib/nvidia/libcuda.so.1")
    host.put("/proc/7/maps", "".join(f"7f00-7f01 rw-s 00000000 00:05 9    {name}\n" for name in names))
    assert Proc(str(host.path("/proc"))).held(7, nodes) == {2}


@pytest.fixture
def watcher(host, programs, until, monkeypatch):
    monkeypatch.setattr(holders, "SCAN_SECONDS", 3600)
    watcher = Holders(host.path("/dev"), Proc(str(host.path("/proc"))), lambda: None)

    def start():
        watcher.start()
        watcher.watch(range(4), Ignored())
        until(lambda: watcher.snapshot()[1] == set(range(4)))
        return watcher

    yield start
    watcher.stop()


def held(watcher):
    return {holder.process.pid: set(holder.since) for holder in watcher.snapshot()[0]}


def refuse(_nodes):
    raise OSError(errno.EINVAL, "Invalid argument")


def test_without_fanotify_inotify_finds_the_holder_and_its_end(watcher, programs, until, monkeypatch):
    monkeypatch.setattr(opens.Fanotify, "__init__", lambda _, nodes: refuse(nodes))
    watching = watcher()
    programs.start([0], name="nvidia-smi")
    program = programs.start([1, 2])
    until(lambda: held(watching) == {program.pid: {1, 2}})
    assert watching.source == "inotify"
    program.kill()
    until(lambda: not held(watching))


def test_without_any_event_the_scan_finds_the_holder(watcher, programs, until, monkeypatch):
    monkeypatch.setattr(opens, "listen", refuse)
    monkeypatch.setattr(holders, "SCAN_SECONDS", 0.02)
    watching = watcher()
    program = programs.start([3])
    until(lambda: held(watching) == {program.pid: {3}})


def test_an_overflow_loses_no_holder(watcher, programs, until, monkeypatch):
    monkeypatch.setattr(opens, "listen", refuse)
    watching = watcher()
    program = programs.start([3])
    assert not held(watching)
    overflow = struct.pack("=IBxHQii", 24, 3, 24, opens.OVERFLOW, -1, 0)
    watching._hear(set(object.__new__(opens.Fanotify).parse(overflow)))
    until(lambda: held(watching) == {program.pid: {3}})


class Crowd:
    """Synthetic processes, each with its CPU time."""

    def __init__(self, count):
        self.clocks, self.listings = dict.fromkeys(range(1, count + 1), 1), 0

    def pids(self):
        self.listings += 1
        return list(self.clocks)

    def last_pid(self):
        return max(self.clocks)


def test_a_round_examines_newcomers_at_once_and_a_sleeper_soon_after_it_has_run(monkeypatch):
    crowd, examined = Crowd(2000), []
    monkeypatch.setattr(scanner, "cpu_time", crowd.clocks.get)
    counting = scanner.Scanner(crowd, examined.append)
    counting.everyone(afresh=True)
    assert len(examined) == 2000
    examined.clear()
    crowd.clocks |= {2005: 1, 7: 2}
    counting.round(first=())
    assert examined == [2005]
    for _ in range(2000 // scanner.SLEEPERS):
        counting.round(first=())
    assert (examined, crowd.listings) == ([2005, 7], 1)
