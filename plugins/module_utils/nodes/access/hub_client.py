"""The hub's REST API, with the standard library alone. A server is verified before it is sent anything."""

from __future__ import annotations

import http.client
import json
import re
import ssl
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from ...base import der
from ...base.errors import Denied
from ...kube.errors import ApiUnreachable
from .credentials import pin_of

API = "/api/v1"
# On each answer to a known caller: all of the hub's addresses, with spaces between them.
ADDRESSES_HEADER = "Gpufleet-Addresses"
_MOST_ADDRESSES = 32
_CONNECT_SECONDS = 5
_LONGEST_ANSWER = 64 * 2**20
_UNAVAILABLE = 503
_OCTETS = "application/octet-stream"


class HubUnreachable(ApiUnreachable):
    """No address gave an answer that can be trusted."""


class _Impostor(Exception):
    pass


def are_addresses(found: object) -> bool:
    """Whether what a hub has said is a list of host:port, and so safe to keep and to hand to ssh."""
    form = r"([a-z0-9][a-z0-9.-]{0,252}|\[[0-9a-f:.]{2,45}\]):[0-9]{1,5}"
    return (
        isinstance(found, list)
        and 0 < len(found) <= _MOST_ADDRESSES
        and all(isinstance(each, str) and re.fullmatch(form, each) for each in found)
    )


class HubClient:
    """`addresses` (host:port) are tried in order. A server counts as the hub if it has the pinned key, or else a
    certificate for that address which the system trusts, unless `pin_only` is set. Proxy variables are ignored.

    After each answer `remember` is given the addresses, with any new ones that the hub has named, and first the one
    that answered.
    """

    def __init__(self, addresses: Sequence[str], pin: str, credential: str = "", timeout: float = 30) -> None:
        self.addresses, self.pin, self.timeout = list(addresses), pin, timeout
        self.pin_only = False
        self.remember: Callable[[list[str]], object] | None = None
        self._named: list[str] = []
        self._credential = credential

    def request(self, method: str, path: str, body: object = None) -> Any:
        """The decoded answer, or None if it is empty. `path` lies below /api/v1, which may be left out.

        A `body` of bytes is sent as it is, and must be safe to send twice. An answer of bytes is returned as it is.
        """
        path = path if path.startswith((f"{API}/", "/healthz")) else API + path
        failures = []
        for address in list(self.addresses):
            sent = False
            try:
                with closing(self._connect(address)) as connection:
                    sent = True
                    status, content, is_raw = self._exchange(connection, method, path, body)
            except _Impostor:
                failures.append(f"{address} has the wrong certificate, so nothing was sent to it")
            except (OSError, ValueError, http.client.HTTPException) as error:
                failures.append(f"{address}: {getattr(error, 'strerror', None) or error}")
                # It may have taken effect there, and must not take effect twice.
                if sent and method == "POST" and not isinstance(body, bytes):
                    break
            else:
                try:
                    answer = content if is_raw else _decode(address, status, content)
                except Denied as refusal:
                    if status != _UNAVAILABLE:
                        raise
                    failures.append(f"{address}: {str(refusal).rstrip('.')}")
                else:
                    self.addresses.sort(key=address.__ne__)
                    if self.remember:
                        known = dict.fromkeys([address, *self._named, *self.addresses])
                        self.remember(list(known)[:_MOST_ADDRESSES])
                    return answer
        raise HubUnreachable(
            f"The hub cannot be reached ({'; '.join(failures)}). Check the network, or ask the hub's operator."
        )

    def dial(self) -> tuple[ssl.SSLSocket, str, dict[str, str]]:
        """For another protocol: a verified connection, its address, and the headers that log in."""
        for address in self.addresses:
            with suppress(_Impostor, OSError, ValueError):
                return self._connect(address).sock, address, {"Authorization": f"Bearer {self._credential}"}
        raise HubUnreachable("The hub cannot be reached. Check the network, or ask the hub's operator.")

    def _connect(self, address: str) -> http.client.HTTPSConnection:
        anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
        connection = self._open(address, anyone)
        if self.pin and _pin_presented(connection) == self.pin:
            return connection
        connection.close()
        if self.pin_only:
            raise _Impostor
        try:
            return self._open(address, ssl.create_default_context())
        except ssl.SSLCertVerificationError:
            raise _Impostor from None

    def _open(self, address: str, context: ssl.SSLContext) -> http.client.HTTPSConnection:
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        connection = http.client.HTTPSConnection(address, context=context, timeout=min(_CONNECT_SECONDS, self.timeout))
        connection.connect()
        # A connection that reopened by itself would not have been checked.
        connection.auto_open = 0
        connection.sock.settimeout(self.timeout)
        return connection

    def _exchange(
        self, connection: http.client.HTTPSConnection, method: str, path: str, body: object
    ) -> tuple[int, bytes, bool]:
        headers = {"Authorization": f"Bearer {self._credential}"} if self._credential else {}
        if body is not None:
            headers["Content-Type"] = _OCTETS if isinstance(body, bytes) else "application/json"
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, sent, headers)
        response = connection.getresponse()
        named = response.getheader(ADDRESSES_HEADER, "").split()
        self._named = named if are_addresses(named) else []
        content = response.read(_LONGEST_ANSWER)
        # A hub that dies after its headers would seem to have answered nothing.
        if response.length:
            raise http.client.IncompleteRead(content, response.length)
        return response.status, content, response.status == 200 and response.getheader("Content-Type") == _OCTETS


def _pin_presented(connection: http.client.HTTPSConnection) -> str:
    assert isinstance(connection.sock, ssl.SSLSocket)
    try:
        return pin_of(der.public_key(connection.sock.getpeercert(binary_form=True) or b""))
    except (IndexError, ValueError):
        return ""


def _decode(address: str, status: int, content: bytes) -> Any:
    try:
        answer = json.loads(content) if content else None
        if 200 <= status < 300:
            return answer
        raise Denied(status, str(answer["code"]), str(answer["message"]))  # type: ignore[index]
    except (ValueError, KeyError, TypeError):
        message = f"{address} answered {status}, but not as a gpufleet hub does. Ask the hub's operator."
        raise Denied(status, "bad_answer", message) from None
