"""The guardian's own versioned JSON files."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)


class Store:
    def __init__(self, path: Path, version: int, private: bool = False, lasting: bool = False) -> None:
        """What is `lasting` cannot be learnt again: it outlasts a power cut, and a later release's file is left."""
        self.is_newer = False
        self._lasting = lasting
        self._mode = 0o600 if private else 0o644
        self._path = path
        self._version = version
        self._saved: Mapping[str, Any] | None = None
        self._failing = False

    def load(self) -> dict[str, Any]:
        """Empty if the file is missing, damaged or of another version."""
        try:
            data = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            return {}
        version = data.pop("version", None) if isinstance(data, dict) else None
        self.is_newer = self._lasting and isinstance(version, int) and version > self._version
        return data if version == self._version else {}

    def save(self, data: Mapping[str, Any]) -> None:
        """Writes only what is new. A full disk is reported, and does not take the cards away."""
        if data == self._saved or self.is_newer:
            return
        draft = self._path.with_suffix(".new")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft.touch(self._mode)
            with draft.open("w") as file:
                file.write(json.dumps({"version": self._version, **data}) + "\n")
                if self._lasting:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:
            if not self._failing:
                log.warning("%s cannot be written: %s", self._path, error.strerror)
            self._failing = True
        else:
            self._saved, self._failing = data, False

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        self._saved = None
