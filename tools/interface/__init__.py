"""Record additions to the public interface. A removal or a narrowing is refused."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ..sources import ROOT
from . import snapshot

RECORD = ROOT / "tests/promises/interface.txt"


def main(arguments: Sequence[str] | None = None, record: Path = RECORD) -> int:
    argparse.ArgumentParser(prog="scripts/interface", description=__doc__).parse_args(arguments)
    from . import survey

    recorded, present = snapshot.read(record), survey.present()
    if broken := snapshot.breaks(recorded, present):
        print(*broken, "Nothing was recorded. " + snapshot.ADVICE.format(record), sep="\n", file=sys.stderr)
        return 1
    for name in snapshot.unrecorded(recorded, present):
        print(f"Recorded {name}")
    record.write_text(snapshot.text(present))
    return 0
