"""The real hub on the loopback, under thousands of connections that never sign in."""

import resource
import socket
import ssl
from contextlib import ExitStack, closing, suppress

import pytest

from lab.plane_hub import PlaneHub

FLOOD, MOST_MEGABYTES = 5000, 300
SENT = {
    "nothing": None,
    "a handshake": b"",
    "half a body": b"POST /sign-in HTTP/1.1\r\nHost: hub\r\nContent-Length: 65536\r\n\r\n" + bytes(60_000),
}


@pytest.fixture(scope="module")
def hub(plane):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < FLOOD + 1000:
        pytest.skip(f"this process may not open {FLOOD} connections")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, FLOOD + 1000), hard))
    with PlaneHub(plane) as started:
        yield started
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize(("sent", "count"), [("nothing", FLOOD), ("a handshake", FLOOD), ("half a body", 1000)])
def test_a_flood_costs_little_memory_and_a_user_at_its_address_is_served(hub, sent, count):
    tls = ssl.create_default_context(cafile=hub.authority)
    with ExitStack() as held:
        page = held.enter_context(closing(hub.connection()))
        page.request("POST", "/sign-in", f"key={hub.admin_key}")
        cookie = {"Cookie": (answer := page.getresponse()).getheader("Set-Cookie").partition(";")[0]}
        answer.read()
        page.request("GET", "/my-nodes", headers=cookie)
        after = page.getresponse().read().decode().partition('data-after="')[2].partition('"')[0]
        page.request("GET", f"/changes?after={after}&seconds=60", headers=cookie)
        for number in range(1, count + 1):
            connection = held.enter_context(socket.create_connection(("127.0.0.1", hub.port), timeout=60))
            if SENT[sent] is not None:
                connection = held.enter_context(tls.wrap_socket(connection, server_hostname="127.0.0.1"))
                with suppress(OSError):
                    connection.sendall(SENT[sent])
            if number % 500 == 0:
                assert hub.get("/api/v1/me").json()["name"] == "admin"
                assert hub.peak_megabytes() < MOST_MEGABYTES, f"after {number} connections"
        hub.register(name := sent.replace(" ", "-"))
        hub.store.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        assert page.getresponse().status == 204
    print(f"{count} connections that sent {sent}: at most {hub.peak_megabytes():.0f} MB")
    assert "Traceback" not in hub.log()
