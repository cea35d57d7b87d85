"""The hub's settings, and their stored form in its ConfigMap. Servers read it without the Kubernetes client."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

NO_HUB = "This cluster has no hub of this release. Run the site playbook on its servers."
_KEY, _FORMAT = "hub.json", 1


@dataclass(frozen=True)
class Settings:
    """What the role asks for."""

    first: bool
    port: int
    addresses: list[str]
    certificate: str
    key: str
    allow_new_key: bool
    join_minutes: int
    mirrors: dict[str, str]
    timeout: int
    lent_accounts: Sequence[str] = ()
    bucket: Mapping[str, str] = field(default_factory=dict, repr=False)
    allow_bucket_change: bool = False


def encode(settings: Mapping[str, Any]) -> dict[str, str]:
    return {_KEY: json.dumps({"version": _FORMAT, **settings}, sort_keys=True)}


def decode(config_map: Mapping[str, Any]) -> dict[str, Any]:
    """Empty if they are missing, damaged or of another format."""
    try:
        settings = dict(json.loads(config_map["data"][_KEY]))
    except (KeyError, TypeError, ValueError):
        return {}
    return settings if settings.pop("version", None) == _FORMAT and {"addresses", "pin"} <= settings.keys() else {}
