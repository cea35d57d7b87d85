"""Where the lab keeps things."""

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
CHECKOUT = SOURCE.parent


def cache_dir() -> Path:
    """What is slow to make and the same for every lab. It outlives `down`."""
    return Path(os.environ.get("GPUFLEET_LAB_CACHE") or "/var/cache/gpufleet-lab").resolve()


def state_dir() -> Path:
    """What belongs to one running lab. `down` removes it."""
    return Path(os.environ.get("GPUFLEET_LAB_DIR") or "/var/lib/gpufleet-lab").resolve()
