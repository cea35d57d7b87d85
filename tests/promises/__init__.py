"""What later releases must keep: the public interface, and a sample of each stored format. See CONTRIBUTING.md."""

from pathlib import Path

import yaml

ANSWERS = Path(__file__).with_name("answers.txt")
OUTPUTS = Path(__file__).with_name("outputs.txt")
STORED = Path(__file__).with_name("stored") / "0.1.0"


def stored_objects():
    """By kind and name, in an order in which they can be created."""
    found = yaml.load_all((STORED / "cluster.yaml").read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}
