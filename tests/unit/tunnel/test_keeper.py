import os
import socket
import threading
import time
from concurrent.futures import wait
from dataclasses import dataclass

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity.ssh_access import Access, OwnKey
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnel_layout import GRANTS, GRANTS_DIR

from gpufleet.tunnel import grants, keeper, sessions
from gpufleet.tunnel.grants import Grant


@dataclass
class Session:
    listens: frozenset = frozenset()
    connects: frozenset = frozenset()
    pids: tuple = (0,)
    bytes_read: int | None = None
    ended: bool = False

    def end(self):
        self.ended = True


@pytest.fixture
def live():
    return {}


@pytest.fixture
def start(host, key, live):
    host.path(GRANTS_DIR).mkdir(parents=True)
    return lambda check=bool: keeper.Keeper(host, key.public("admin"), lambda: dict(live), check)


def surveyed(kept):
    kept.survey()
    wait([attempt for _, _, attempt in kept._probes.values()])
    return kept.survey()


def test_a_key_gets_its_own_port_and_the_admin_only_those_who_consent(host, start, registration, key):
    start().follow([registration("a", 22000, remoteAdmin=True), registration("b", 22001)])
    admin, *nodes = host.read(GRANTS).splitlines()
    assert admin.endswith(key.public("admin")) and "127.0.0.1:22000" in admin and "22001" not in admin
    assert grants.listeners("\n".join(nodes)) == {(22000, key.public("a")), (22001, key.public("b"))}
    assert all(line.startswith("restrict,") and "permitopen" in line and "permitlisten" in line for line in nodes)


def test_without_any_consent_the_admin_has_no_line(host, start, registration, key):
    start().follow([registration("b", 22001)])
    assert key.public("admin") not in host.read(GRANTS)


def test_unusable_registrations_get_nothing_and_spoil_nothing(registration, key):
    listed = [
        registration("good", 22000),
        registration("two-lines", 22001, tunnelKey=f"{key.public('x')}\n{key.public('y')}"),
        registration("no-key", 22002, tunnelKey=""),
        registration("admins-key", 22003, tunnelKey=key.public("admin")),
        registration("going", 22004, removing=True),
        registration("api-port", 6443),
        registration("twin-1", 22005),
        registration("twin-2", 22005),
    ]
    assert [grant.name for grant in grants.of_registrations(listed, key.public("admin"))] == ["good"]


@pytest.mark.parametrize("change", ["removed", "new key", "port reused"])
def test_a_session_ends_with_its_grant_even_across_a_restart(start, registration, key, live, change):
    a, b = registration("a", 22000), registration("b", 22001)
    start().follow([a, b])
    live |= {1: Session(frozenset({22000})), 2: Session(frozenset({22001})), 3: Session()}
    live |= {4: Session(connects=frozenset({22000})), 5: Session(connects=frozenset({22001}))}
    after = {
        "removed": [],
        "new key": [registration("b", 22001, tunnelKey=key.public("new"))],
        "port reused": [registration("c", 22001)],
    }
    start().follow([a, *after[change]])
    assert {pid for pid, session in live.items() if session.ended} == {2, 3, 5}


@pytest.mark.parametrize(
    ("change", "cut"), [("removed", True), ("shared off", True), ("renewed", False), ("added", False)]
)
def test_logins_end_when_an_admins_key_goes_and_tunnels_never(host, start, registration, key, live, change, cut):
    nodes, own = (
        [registration("a", 22000, remoteAdmin=True)],
        OwnKey("grace", "1", key.public("g"), "", "2030-06-15T12:00:00Z"),
    )
    start().follow(nodes, Access(True, (own,)))
    assert 'expiry-time="2030061' in host.read(GRANTS).splitlines()[0] and "from=" not in host.read(GRANTS)
    live |= {1: Session(frozenset({22000})), 2: Session(connects=frozenset({22000}))}
    after = {
        "removed": Access(),
        "shared off": Access(False, (own,)),
        "renewed": Access(True, (own._replace(expires="2031-01-01T00:00:00Z"),)),
        "added": Access(True, (own, own._replace(key=key.public("laptop")))),
    }[change]
    start().follow(nodes, after)
    assert (live[1].ended, live[2].ended) == (False, cut)
    assert (f'from="127.0.0.1,::1" {key.public("admin")}' in host.read(GRANTS)) != after.shared


def test_a_new_node_disturbs_nobody(start, registration, live):
    kept = start()
    kept.follow([registration("a", 22000)])
    live |= {1: Session(frozenset({22000})), 2: Session()}
    kept.follow([registration("a", 22000), registration("b", 22001)])
    assert not any(session.ended for session in live.values())


def test_a_session_that_uses_no_port_is_ended_after_its_grace(start, registration, live, monkeypatch):
    kept = start()
    kept.follow([registration("a", 22000)])
    live |= {1: Session(frozenset({22000})), 2: Session()}
    kept.survey()
    assert not live[2].ended
    monkeypatch.setattr(keeper, "IDLE_SECONDS", 0)
    kept.survey()
    assert live[2].ended and not live[1].ended


def test_a_holder_that_has_gone_silent_is_ended_even_without_the_api(start, registration, live, monkeypatch):
    start().follow([registration(name, 22000 + number) for number, name in enumerate("abc")])
    live |= {pid: Session(frozenset({22000 + pid}), bytes_read=count) for pid, count in enumerate([9, 9, None])}
    kept = start()
    kept.survey()
    live[1].bytes_read += 40
    later = time.monotonic() + keeper.IDLE_SECONDS
    monkeypatch.setattr(keeper.time, "monotonic", lambda: later)
    kept.survey()
    assert [session.ended for session in live.values()] == [True, False, False]


def test_a_held_port_is_not_up_unless_the_node_answers(start, registration, live):
    kept = start(lambda grant: grant.name == "a")
    kept.follow([registration("a", 22000), registration("stale", 22007), registration("away", 22008)])
    live |= {1: Session(frozenset({22000})), 2: Session(frozenset({22007}))}
    assert surveyed(kept) == {"a"}
    del live[1]
    assert surveyed(kept) == set()


@pytest.mark.parametrize(
    ("answer", "remote_admin", "works"), [(b"SSH-2.0-x\r\n", True, True), (b"", True, False), (b"", False, True)]
)
def test_a_probe_wants_a_login_only_where_one_is_allowed(answer, remote_admin, works):
    def serve():
        with listener.accept()[0] as caller:
            caller.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve).start()
        assert keeper.probe(Grant("a", listener.getsockname()[1], "", remote_admin)) is works


def test_only_the_endpoints_own_connections_are_sessions(host):
    def process(pid, parent, *inodes, unit="gpufleet-sshd"):
        host.put(f"/proc/{pid}/stat", f"{pid} (a) b) S {parent} 0")
        host.put(f"/proc/{pid}/cgroup", f"0::/system.slice/{unit}.service\n")
        host.path(f"/proc/{pid}/fd").mkdir()
        for inode in inodes:
            host.path(f"/proc/{pid}/fd/{inode}").symlink_to(f"socket:[{inode}]")

    rows = [("0100007F:55F0", "00000000:0000", "0A", 7), ("0100007F:9C40", "0100007F:55F0", "01", 8)]
    host.put("/proc/net/tcp", "sl\n" + "".join(f"0: {a} {b} {st} 0 0 0 0 0 {inode}\n" for a, b, st, inode in rows))
    process(10, 1)
    process(11, 10)
    process(12, 11, 7)
    host.put("/proc/12/io", "rchar: 40\nwchar: 1\n")
    process(13, 10, 8)
    process(20, 1, unit="other")
    process(21, 20, unit="other")
    assert sessions.scan(os.getuid(), host.path("/proc")) == {
        11: ((11, 12), {22000}, set(), 40),
        13: ((13,), set(), {22000}, None),
    }
