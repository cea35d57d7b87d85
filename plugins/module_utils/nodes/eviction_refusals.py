"""For how long each pod's eviction has been refused. A drain is a series of separate calls, which share only this."""

from __future__ import annotations

import threading

# After a longer silence, a refusal belongs to another drain.
LONGEST_GAP = 60


class Refusals:
    def __init__(self) -> None:
        self._spans: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def note(self, uid: str, now: float) -> float:
        """The seconds since that pod's first refusal."""
        with self._lock:
            self._spans = {key: span for key, span in self._spans.items() if now - span[1] <= LONGEST_GAP}
            first = self._spans.get(uid, (now, now))[0]
            self._spans[uid] = (first, now)
        return now - first
