"""One run of the kubevirt module: its clients, and what it has to report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...kube import api as typed
from ...kube.rest import Api, Json

POLL_SECONDS = 1
FOREIGN = "This cluster has a KubeVirt that gpufleet did not install."


@dataclass
class Work:
    """`objects` serves for server-side apply, and for objects that are known by kind and name alone."""

    api: Api
    objects: typed.Api
    check_mode: bool = False
    changes: list[str] = field(default_factory=list)
    diffs: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    deployed: bool = False

    def step(self, summary: str, diff: dict[str, str] | None = None) -> bool:
        """Note a change, and say whether to make it."""
        self.changes.append(summary)
        self.diffs += [diff] if diff else []
        return not self.check_mode

    def get(self, reference: Sequence[str]) -> Json | None:
        return self.objects.get(_place(reference), reference[3])

    def delete(self, reference: Sequence[str]) -> None:
        self.objects.delete(_place(reference), reference[3])


def _place(reference: Sequence[str]) -> typed.Place:
    return typed.Place(reference[0], reference[1], reference[2] or None)
