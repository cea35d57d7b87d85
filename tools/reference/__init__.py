"""Write the reference pages for roles, modules, commands and REST from the code's own descriptions."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ..sources import ROOT
from . import commands, modules, rest, roles


def pages(root: Path, quick: bool = False) -> dict[Path, str]:
    found = roles.pages(root) | {
        root / "docs/reference/modules.md": modules.page(root),
        root / "docs/reference/commands.md": commands.page(),
    }
    if not quick:
        found[root / "docs/reference/rest.md"] = rest.page()
    return {path: "\n\n".join(blocks) + "\n" for path, blocks in found.items()}


def main(arguments: Sequence[str] | None = None, root: Path = ROOT) -> int:
    parser = argparse.ArgumentParser(prog="scripts/reference", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    parser.add_argument("--quick", action="store_true", help="leave out rest.md, which has to load the hub")
    given = parser.parse_args(arguments)
    wanted = pages(root, given.quick)
    stale = {path: text for path, text in wanted.items() if not path.exists() or path.read_text() != text}
    for path, text in stale.items():
        if given.check:
            print(f"{path.relative_to(root)} is out of date. Run scripts/reference.", file=sys.stderr)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            print(f"Wrote {path.relative_to(root)}")
    return int(given.check and bool(stale))
