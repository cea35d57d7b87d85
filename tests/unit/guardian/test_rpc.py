"""The guardian's gRPC against grpcio, and its protobuf against messages that are put together by hand."""

import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from gpufleet.guardian.kubelet import protocol, rpc
from tests.unit.guardian.standins import encode

# Several frames, and more than HTTP/2 sends before it is told that there is room.
LARGE = bytes(range(256)) * 1000
REFUSAL = "100% für den Eigner\nand a second line"


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "socket")


class Served:
    def __init__(self, path):
        self.ended = threading.Semaphore(0)
        methods = {"/s/Echo": lambda call: [call.request], "/s/Refuse": self._refuse, "/s/Wait": self._wait}
        self.server = rpc.Server(path, methods | {"/s/Fail": lambda call: [1 / 0]})
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
        self.channel = grpc.insecure_channel(f"unix:{path}", options)

    def ask(self, name, request=b""):
        return self.channel.unary_unary(f"/s/{name}")(request, timeout=20)

    def _refuse(self, _call):
        raise rpc.RpcError(rpc.FAILED_PRECONDITION, REFUSAL)

    def _wait(self, call):
        over = threading.Event()
        assert call.at_end(over.set) and call.at_end(self.ended.release)
        yield b"first"
        over.wait()


@pytest.fixture
def served(path):
    made = Served(path)
    yield made
    made.channel.close()
    if not made.server._stopping:
        made.server.stop()


@pytest.mark.parametrize("message", [b"", b"small", LARGE], ids=["empty", "small", "large"])
def test_a_message_of_any_size_goes_both_ways(served, path, message):
    assert served.ask("Echo", message) == message
    assert rpc.call(path, "/s/Echo", message, 20) == message


@pytest.mark.parametrize(
    ("name", "code", "text"),
    [("Refuse", "FAILED_PRECONDITION", REFUSAL), ("Fail", "UNKNOWN", "ZeroDivision"), ("No", "UNIMPLEMENTED", "/s/No")],
)
def test_a_failure_is_that_calls_alone(served, name, code, text):
    with pytest.raises(grpc.RpcError) as failure:
        served.ask(name)
    assert failure.value.code().name == code and text in failure.value.details()
    assert served.ask("Echo", b"next") == b"next"


@pytest.mark.parametrize("end", ["cancel", "hang up", "stop"])
def test_a_stream_holds_up_no_other_call_and_hears_of_its_end(served, end):
    stream = served.channel.unary_stream("/s/Wait")(b"")
    assert next(stream) == b"first"
    assert served.ask("Echo", b"meanwhile") == b"meanwhile"
    assert not served.ended.acquire(blocking=False)
    {"cancel": stream.cancel, "hang up": served.channel.close, "stop": served.server.stop}[end]()
    assert served.ended.acquire(timeout=0 if end == "stop" else 20)


def test_nonsense_and_an_endless_request_end_only_their_own_connection(served, path, monkeypatch):
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(bytes(path))
        stranger.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        while stranger.recv(4096):
            pass
    monkeypatch.setattr(rpc, "LONGEST_MESSAGE", 1000)
    with pytest.raises(rpc.RpcError):
        rpc.call(path, "/s/Refuse", LARGE, 20)
    assert served.ask("Echo", b"next") == b"next"


def test_a_call_gets_grpcios_answer_or_its_refusal(path):
    def answer(request, context):
        return request or context.abort(grpc.StatusCode.FAILED_PRECONDITION, REFUSAL)

    methods = {"Ask": grpc.unary_unary_rpc_method_handler(answer)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("s", methods)])
    server.add_insecure_port(f"unix:{path}")
    server.start()
    try:
        assert rpc.call(path, "/s/Ask", LARGE, 20) == LARGE
        with pytest.raises(rpc.RpcError) as refusal:
            rpc.call(path, "/s/Ask", b"", 20)
    finally:
        server.stop(None).wait()
    assert (refusal.value.code, str(refusal.value)) == (rpc.FAILED_PRECONDITION, REFUSAL)


@pytest.mark.parametrize("listens", [False, True])
def test_a_server_that_is_gone_or_silent_is_unavailable(path, listens):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(bytes(path))
        if listens:
            silent.listen()
        with pytest.raises(rpc.RpcError) as failure:
            rpc.call(path, "/s/Ask", b"", 0.02)
    assert failure.value.code == rpc.UNAVAILABLE


def test_fields_of_a_later_kubelet_are_passed_over_and_absent_ones_are_empty():
    unknown = b"\x78\xff\x01" + b"\x81\x01" + bytes(8) + b"\x8d\x01" + bytes(4) + encode(9, b"\xff" * 200)
    held = encode(2, encode(1, b"nvidia.com/gpu") + unknown + encode(2, b"a", b"b"))
    data = encode(1, encode(1, b"train") + unknown + encode(3, held, b""))
    containers = [{"devices": [{"resource": "nvidia.com/gpu", "ids": ["a", "b"]}]}, {"devices": []}]
    assert protocol.decode("PodList", data) == {"pods": [{"name": "train", "namespace": "", "containers": containers}]}


@pytest.mark.parametrize(("number", "data"), [(0, b"\x00"), (300, b"\xac\x02"), (-1, b"\xff" * 9 + b"\x01")])
def test_numbers_are_written_as_protobuf_has_them(number, data):
    assert protocol.encode("NumaNode", {"id": number}) == b"\x08" + data
    assert protocol.decode("NumaNode", b"\x08" + data) == {"id": number}


@pytest.mark.parametrize("data", [b"\x0a", b"\x0a\x05ab", b"\x0a\x01\xff", b"\x08\x01", b"\x0b", b"\xff" * 20])
def test_a_message_that_is_cut_short_or_of_other_types_is_refused(data):
    with pytest.raises(ValueError):
        protocol.decode("ContainerRequest", data)
