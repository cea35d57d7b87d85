"""What may block has a thread of its own, which sleeps until there is something new for it."""

import threading
from abc import ABC, abstractmethod


class Background(ABC):
    def __init__(self, name: str) -> None:
        self._wakeup, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        """Only the first call does anything."""
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self.look()

    def look(self) -> None:
        """End the thread's sleep. A subclass that sleeps on something other than `_wakeup` overrides it."""
        self._wakeup.set()

    @abstractmethod
    def _run(self) -> None:
        """Until `_stopping`."""
