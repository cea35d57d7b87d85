"""The stored form of the hub's settings, in its ConfigMap. Servers read it without the Kubernetes client."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

NO_HUB = "This cluster has no hub of this release. Run the site playbook on its servers."
_KEY, _FORMAT = "hub.json", 1


def encode(settings: Mapping[str, Any]) -> dict[str, str]:
    return {_KEY: json.dumps({"version": _FORMAT, **settings}, sort_keys=True)}


def decode(config_map: Mapping[str, Any]) -> dict[str, Any]:
    """Empty if they are missing, damaged or of another format."""
    try:
        settings = dict(json.loads(config_map["data"][_KEY]))
    except (KeyError, TypeError, ValueError):
        return {}
    return settings if settings.pop("version", None) == _FORMAT and {"addresses", "pin"} <= settings.keys() else {}
