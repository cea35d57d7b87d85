"""The names of the collection's settings, read from the roles themselves."""

import re
from pathlib import Path

COLLECTION = Path(__file__).parents[2]


def setting_names() -> set[str]:
    names: set[str] = set()
    for defaults in COLLECTION.glob("roles/*/defaults/main.yml"):
        text = defaults.read_text()
        names.update(re.findall(r"^(\w+):", text, re.MULTILINE), re.findall(r"\bgpufleet_\w+", text))
    return names
