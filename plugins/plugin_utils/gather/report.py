"""What a run has to tell, besides the files."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Report:
    """`notes` are whole sentences on what the folder lacks."""

    variables: dict[str, Any] = field(default_factory=dict)
    images: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
