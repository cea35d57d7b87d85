"""The parts of a node that have a release, which a rollout compares and changes."""

import re

GPUFLEET, DRIVER, K3S = "gpufleet", "driver", "k3s"


def numbers(release: str) -> list[int]:
    return [int(part) for part in re.findall(r"[0-9]{1,9}", release.partition("+")[0])[:3]]
