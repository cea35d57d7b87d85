"""A pool's blobs behind a hub, and the bodies in which they travel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ...base.errors import Denied
from ...nodes.access.hub_client import HubClient
from .blobs import Blobs, checked, digests_of, sha256
from .limits import CHUNK
from .sender import MOST_IN_BATCH

MOST_ASKED = 10_000
_LENGTH = 4  # bytes
LARGEST_BODY = CHUNK + MOST_IN_BATCH * _LENGTH


class RemoteBlobs(Blobs):
    def __init__(self, hub: HubClient, path: str, query: str = "") -> None:
        self._hub, self._path, self._query = hub, path, query

    def sizes(self, digests: Sequence[str]) -> dict[str, int]:
        # In order, so that a bucket lists each range of names once.
        asked, found = sorted(set(checked(digests))), {}
        for start in range(0, len(asked), MOST_ASKED):
            body = _lines(asked[start : start + MOST_ASKED])
            found.update(self._hub.request("POST", f"{self._path}/sizes", body)["sizes"])
        return found

    def put(self, blobs: Sequence[bytes]) -> list[str]:
        digests, stored = digests_of(blobs), []
        for batch in batches(blobs):
            stored += self._hub.request("POST", f"{self._path}/blobs{self._query}", framed(batch))["digests"]
        if stored != digests:
            raise _garbled()
        return digests

    def get(self, digests: Sequence[str]) -> Iterator[bytes]:
        checked(digests)
        done = 0
        while asked := digests[done : done + MOST_IN_BATCH]:
            answer = self._hub.request("POST", f"{self._path}/read", _lines(asked))
            blobs = unframed(answer) if isinstance(answer, bytes) else []
            if not blobs or list(map(sha256, blobs)) != list(asked[: len(blobs)]):
                raise _garbled()
            done += len(blobs)
            yield from blobs


def batches(blobs: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Each fits one body."""
    batch: list[bytes] = []
    size = 0
    for blob in blobs:
        if size + len(blob) > CHUNK:
            yield batch
            batch, size = [], 0
        batch.append(blob)
        size += len(blob)
        if size == CHUNK or len(batch) == MOST_IN_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def framed(blobs: Sequence[bytes]) -> bytes:
    return b"".join(part for blob in blobs for part in (len(blob).to_bytes(_LENGTH), blob))


def unframed(body: bytes) -> list[bytes]:
    blobs: list[bytes] = []
    end = 0
    while end < len(body):
        start = end + _LENGTH
        end = start + int.from_bytes(body[end:start])
        if end > len(body) or len(blobs) == MOST_IN_BATCH:
            form = f"at most {MOST_IN_BATCH} blobs, each after its length in {_LENGTH} bytes, the highest first"
            raise Denied(422, "bad_request", f"The body must hold {form}.")
        blobs.append(body[start:end])
    return blobs


def digests_in(body: bytes) -> Sequence[str]:
    words = body.decode(errors="replace").split(maxsplit=MOST_ASKED)
    if len(words) > MOST_ASKED:
        raise Denied(413, "too_large", f"A request may name at most {MOST_ASKED} digests.")
    return checked(words)


def _lines(digests: Sequence[str]) -> bytes:
    return "\n".join(digests).encode()


def _garbled() -> Denied:
    return Denied(502, "bad_answer", "The hub's answer does not fit the data's digests. Try again.")
