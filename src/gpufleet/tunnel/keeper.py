"""Writes the grants, ends the sessions that have lost theirs, and finds out which forwards work."""

import logging
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity.ssh_access import Access
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnel_layout import GRANTS

from . import grants
from .grants import Grant
from .sessions import Session

# Longer than a login may take.
IDLE_SECONDS = 30
# A live node's keep-alives arrive every 5 seconds. sshd sends its own only after a spell with no event at all, so
# whoever keeps trying a dead node's port would keep that port from being freed.
SILENT_SECONDS = 15
# A probe starts a process on the node, so it is repeated only rarely.
PROBE_SECONDS = {True: 600, False: 5}
_ONLY_SHARED = Access()
log = logging.getLogger(__name__)


def probe(grant: Grant) -> bool:
    """Whether the node answers through its forward: as sshd or, if it allows no login, by hanging up."""
    try:
        with socket.create_connection(("127.0.0.1", grant.port), 5) as connection:
            return connection.recv(4) == b"SSH-" or not grant.remote_admin
    except OSError:
        return False


class Keeper:
    def __init__(
        self,
        host: Host,
        admin_key: str,
        scan: Callable[[], dict[int, Session]],
        check: Callable[[Grant], bool] = probe,
    ) -> None:
        self._host, self._admin_key, self._scan, self._check = host, admin_key, scan, check
        self._grants: list[Grant] = []
        self._idle_since: dict[int, float] = {}
        self._heard: dict[tuple[int, int], float] = {}
        self._probes: dict[tuple[int, Grant], tuple[float, bool, Future[bool]]] = {}
        self._pool = ThreadPoolExecutor(16)

    def follow(self, registrations: Iterable[Mapping[str, Any]], access: Access = _ONLY_SHARED) -> None:
        self._grants = grants.of_registrations(registrations, self._admin_key)
        old, new = (self._host.read_bytes(GRANTS) or b"").decode(), grants.render(self._grants, self._admin_key, access)
        if old == new:
            return
        lost = grants.listeners(old) - grants.listeners(new)
        kept = {port for port, _ in grants.listeners(old) & grants.listeners(new)}
        dismissed = grants.admins(old) - grants.admins(new)

        def end_sessions() -> None:
            if lost:
                self._end_all_but(kept)
            if dismissed:
                self._end_logins()

        # Before too: after a crash between the two, nothing would show that a key was ever there.
        end_sessions()
        self._host.write(GRANTS, new.encode(), 0o644)
        log.info("Tunnels are granted to %d nodes.", len(self._grants))
        end_sessions()

    def survey(self) -> set[str]:
        """The nodes whose forward works. It also ends sessions that use no port, or whose node has gone silent."""
        sessions, now = self._scan(), time.monotonic()
        by_port = {grant.port: grant for grant in self._grants}
        for pid in self._abandoned(sessions, now):
            log.info("Ending the idle or silent session of process %d.", pid)
            sessions.pop(pid).end()
        forwards = [(pid, by_port[port]) for pid, each in sessions.items() for port in each.listens if port in by_port]
        self._probes = {forward: self._probe(forward, now) for forward in forwards}
        return {grant.name for (_, grant), (_, works, _) in self._probes.items() if works}

    def _abandoned(self, sessions: Mapping[int, Session], now: float) -> set[int]:
        # By the file, which stands even if the registrations have not been read yet.
        granted = {port for port, _ in grants.listeners(self._host.read(GRANTS) or "")}
        idle = (pid for pid, each in sessions.items() if not granted & (each.listens | each.connects))
        counts = ((pid, each.bytes_read) for pid, each in sessions.items() if each.listens and each.bytes_read)
        self._idle_since = {pid: self._idle_since.get(pid, now) for pid in idle}
        self._heard = {count: self._heard.get(count, now) for count in counts}
        return {
            *(pid for pid, since in self._idle_since.items() if now - since >= IDLE_SECONDS),
            *(pid for (pid, _), since in self._heard.items() if now - since >= SILENT_SECONDS),
        }

    def _probe(self, forward: tuple[int, Grant], now: float) -> tuple[float, bool, Future[bool]]:
        """When the forward was last probed, the last known result, and that probe."""
        if forward not in self._probes:
            return now, False, self._pool.submit(self._check, forward[1])
        started, works, attempt = self._probes[forward]
        if attempt.done():
            works = attempt.result()
            if now - started >= PROBE_SECONDS[works]:
                return now, works, self._pool.submit(self._check, forward[1])
        return started, works, attempt

    def _end_logins(self) -> None:
        """Nothing shows which key a session has used, so all end that are not a node's."""
        for session in self._scan().values():
            if not session.listens:
                log.info("Ending the session of process %d, since an admin's key has gone.", session.pids[0])
                session.end()

    def _end_all_but(self, ports: set[int]) -> None:
        """A key can use no port but its own, so a session on one of `ports` is known to be in order.

        Any other may belong to a key that has just gone. If it does not, its client comes straight back.
        """
        for session in self._scan().values():
            if not ports & (session.listens | session.connects):
                log.info("Ending the session of process %d, on ports %s.", session.pids[0], sorted(session.listens))
                session.end()
