import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def upstream():
    """The folder with other projects' schemas and data, which docs/develop/testing.md lists."""
    if not os.environ.get("GPUFLEET_UPSTREAM"):
        pytest.skip("GPUFLEET_UPSTREAM does not name the folder of upstream schemas")
    return Path(os.environ["GPUFLEET_UPSTREAM"])
