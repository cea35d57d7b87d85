"""The labels that choose how a node's cards are cut, and what can be wrong with a choice."""

import re

from ...base.errors import FleetError
from ...nodes.resources import MIG_PREFIX

SLICING_LABEL = "nvidia.com/device-plugin.config"
MIG_LABEL = "nvidia.com/mig.config"
MIG_STATE_LABEL = "nvidia.com/mig.config.state"
CONFIG_MAP = "gpufleet-sharing"
STAYS = "The last good setting stays in force."
MIXED, SINGLE = STRATEGIES = ("mixed", "single")


class BadConfig(FleetError):
    """A configuration that cannot be used."""


class UnknownName(BadConfig):
    def __init__(self, kind: str, name: str, known: str) -> None:
        self.kind, self.name = kind, name
        super().__init__(f"There is no {kind} configuration named {name[:80]!r}. Use one of: {known}.")


class Impossible(BadConfig):
    """A sound configuration that these cards cannot have."""


class UnknownProfiles(Impossible):
    """Some drivers list a card's profiles only while MIG is on."""

    def __init__(self, index: int, product: str) -> None:
        self.index, self.product = index, product
        super().__init__(
            f"The MIG profiles of card {index} ({product}) are not known: gpufleet has no table for it. "
            "On a node, the card lists them once MIG is on (all-enabled)."
        )


def plain(profile: str) -> str:
    """A profile as labels and resources spell it."""
    return profile.replace("+", ".")


def mig_resource(profile: str) -> str:
    return MIG_PREFIX + plain(profile)


def config_name(name: object) -> str:
    """A label has to hold it."""
    text = str(name).strip()
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?", text):
        fix = "Use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end."
        if "/" in text:
            fix = "Give a name from the file, not its path. `gpufleet sharing load FILE` stores and lists them."
        elif text.startswith("all-") and "+" in text:
            fix = f"A label cannot hold '+', so write {plain(text)[:80]}."
        raise BadConfig(f"{text[:80]!r} cannot name a configuration. {fix}")
    return text
