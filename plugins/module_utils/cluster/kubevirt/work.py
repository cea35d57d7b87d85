"""One run of the kubevirt module: its client, and what it has to report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...kube.client import Json, KubeClient
from ...kube.paths import collection
from .release import Download

POLL_SECONDS = 1
FOREIGN = "This cluster has a KubeVirt that gpufleet did not install."


@dataclass
class Work:
    """In `check_mode` the client is a rehearsal, so all is written and nothing is waited for."""

    api: KubeClient
    download: Download
    check_mode: bool = False
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    deployed: bool = False

    def get(self, reference: Sequence[str]) -> Json | None:
        return self.api.get(collection(*reference[:3]), reference[3])

    def delete(self, reference: Sequence[str]) -> None:
        self.api.delete(collection(*reference[:3]), reference[3])
