"""Where gpufleet keeps a user's files on their own machine."""

import os
from pathlib import Path


def config_home() -> Path:
    base = os.environ.get("XDG_CONFIG_HOME", "")
    return (Path(base) if base.startswith("/") else Path.home() / ".config") / "gpufleet"
