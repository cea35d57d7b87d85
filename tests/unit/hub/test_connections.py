"""The hub's listener with small bounds, on the loopback, before an application that only plays the hub's part."""

import asyncio
import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from starlette.requests import Request
from starlette.responses import Response

from gpufleet.hub import connections
from gpufleet.hub.__main__ import load_certificate
from gpufleet.hub.connections import Bounds

LARGE = 16 * 2**20  # More than the kernel takes off a sender's hands.


class Listener:
    def __init__(self, tls, stack, bounds):
        self.stack, self.waiting, self.changed = stack, 0, threading.Event()
        self.server = connections.Server(self.app, tls, bounds)
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = listener.getsockname()
        threading.Thread(target=self.server.run, args=([listener],), daemon=True).start()
        stack.callback(setattr, self.server, "should_exit", True)
        stack.callback(self.changed.set)

    async def app(self, scope, receive, send):
        request = Request(scope)
        if user := request.query_params.get("user"):
            await asyncio.to_thread(connections.signed_in, request, user)
        if scope["path"] == "/changes":
            self.waiting += 1
            await asyncio.to_thread(self.changed.wait)
        await Response(bytes(LARGE if scope["path"] == "/large" else 0))(scope, receive, send)

    def dial(self):
        return self.stack.enter_context(socket.create_connection(self.address, timeout=10))

    def shake_hands(self):
        anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
        return self.stack.enter_context(anyone.wrap_socket(self.dial()))

    def ask(self, path, times=1):
        connection = self.shake_hands()
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: hub\r\n\r\n".encode() * times)
        return connection

    def page(self, user):
        before, connection = self.waiting, self.ask(f"/changes?user={user}")
        assert wait_until(lambda: self.waiting > before, 10, interval=0.002)
        return connection


@pytest.fixture
def listen(store):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_certificate(store, tls)
    with ExitStack() as stack:
        yield lambda **bounds: Listener(tls, stack, Bounds(**bounds))


def rest(connection):
    """All that comes until the hub hangs up. If it never does, this raises TimeoutError."""
    found = bytearray()
    with suppress(ConnectionError, ssl.SSLError):
        while part := connection.recv(2**20):
            found += part
    return found


def is_answered(connection):
    return connection.recv(12) == b"HTTP/1.1 200"


def test_one_that_stops_anywhere_before_its_request_is_dropped(listen):
    hub = listen(seconds=0.3)
    silent, in_handshake, after_handshake, in_headers = hub.dial(), hub.dial(), hub.shake_hands(), hub.shake_hands()
    in_handshake.sendall(b"\x16\x03\x01\x02\x00\x01")
    in_headers.sendall(b"GET / HTTP/1.1\r\n")
    assert [rest(each) for each in (silent, in_handshake, after_handshake, in_headers)] == [b""] * 4


def test_a_trickle_of_headers_buys_no_time_even_after_signing_in(listen):
    connection = listen(seconds=0.3).ask("/?user=ann")
    assert is_answered(connection)
    connection.sendall(b"GET / HTTP/1.1\r\nSlow: ")
    with pytest.raises(OSError):
        wait_until(lambda: connection.sendall(b"x"), 10, interval=0.02)


@pytest.mark.parametrize("path", ["/large", "/large?user=ann"])
def test_one_that_does_not_read_its_answer_is_dropped(listen, path):
    hub = listen(seconds=1)
    connection = hub.ask(path)
    assert is_answered(connection)
    assert wait_until(lambda: not hub.server.server_state.connections, 10, interval=0.01)
    assert len(rest(connection)) < LARGE


def test_a_stranger_gets_one_answer_and_a_user_keeps_the_connection(listen):
    hub = listen(seconds=1)
    assert [rest(hub.ask(path, times=3)).count(b"200 OK") for path in ("/", "/?user=ann")] == [1, 3]


def test_a_live_page_outlasts_the_time_for_a_request(listen):
    hub = listen(seconds=0.3)
    page = hub.page("ann")
    assert rest(hub.dial()) == b""
    hub.changed.set()
    assert is_answered(page)


def test_when_full_the_oldest_stranger_goes_and_live_pages_stay(listen):
    hub = listen(strangers=3, seconds=60)
    page, strangers = hub.page("ann"), [hub.shake_hands() for _ in range(4)]
    assert rest(strangers[0]) == b""
    strangers[1].sendall(b"GET / HTTP/1.1\r\nHost: hub\r\n\r\n")
    hub.changed.set()
    assert is_answered(strangers[1]) and is_answered(page)


def test_one_credential_cannot_take_every_kept_place(listen):
    hub = listen(strangers=2, signed_in=2, per_credential=1, seconds=60)
    first, second, others = hub.page("ann"), hub.page("ann"), hub.page("bob")
    for _ in range(2):
        hub.shake_hands()
    assert rest(second) == b""
    hub.changed.set()
    assert is_answered(first) and is_answered(others)


def test_the_bounds_stay_within_the_file_limit():
    assert Bounds().within(16384) == Bounds()
    small = Bounds().within(1024)
    assert min(small.strangers, small.signed_in) > 100 and small.strangers + small.signed_in < 800
