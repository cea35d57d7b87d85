"""The names that Kubernetes takes for a node."""

import re

# Kubernetes allows 253, but kubelet also puts the name in a label.
LONGEST = 63


def derive(hostname: str) -> str:
    """The nearest valid node name, or empty if there is none."""
    labels = (re.sub(r"[^a-z0-9-]+", "-", label).strip("-") for label in hostname.lower().split("."))
    name = ".".join(label for label in labels if label)
    return name if len(name) <= LONGEST else name.split(".")[0][:LONGEST].strip("-")
