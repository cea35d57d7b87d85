"""`gpufleet fleet gather`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Refused
from ansible_collections.gpufleet.core.plugins.plugin_utils.gather import run
from ansible_collections.gpufleet.core.plugins.plugin_utils.gather.folder import Folder
from ansible_collections.gpufleet.core.plugins.plugin_utils.gather.request import read_request

from ..common import variables
from ..common.options import ExtraVarsOption
from ..common.output import Format, FormatOption, emit, say, show
from ..common.prompts import on_interrupt


def gather(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder, or one that an earlier run filled.")],
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="Where hosts will find the folder. By default, at this path on their own disk."
        ),
    ] = None,
    system: Annotated[
        list[str] | None,
        typer.Option(
            "--system",
            metavar="NAME",
            help="debian12, debian13, ubuntu2204, ubuntu2404, ubuntu2604, rhel9 or rhel10. May be repeated. "
            "By default, all.",
        ),
    ] = None,
    arch: Annotated[
        list[str] | None, typer.Option("--arch", metavar="NAME", help="amd64, the default, or arm64. May be repeated.")
    ] = None,
    python: Annotated[
        list[str] | None,
        typer.Option("--python", metavar="X.Y", help="A Python besides the systems' own. May be repeated."),
    ] = None,
    extra_vars: ExtraVarsOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read the indexes, and list what is missing.")] = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Download all that an install needs into a folder, and list the images to mirror.

    The roles' variables choose the versions and the sources. Run it again to continue, repair or update the folder.
    """
    root, given = folder.expanduser().resolve(), variables.parse(extra_vars or [])
    try:
        request = read_request(given, root.as_uri() if url is None else url, system or (), arch or (), python or ())
    except Refused as refusal:
        raise typer.BadParameter(str(refusal)) from None
    with on_interrupt("Run the same command again to continue."):
        result = run.gather(Folder(root, dry_run, lambda name: say(f"  {name}")), request)
    emit(result, output, lambda: _for_people(result))


def _for_people(result: dict[str, Any]) -> None:
    for note in result["notes"]:
        say(f"Note: {note}")
    count, total = len(result["changed"]), len(result["files"])
    if result["dry_run"]:
        say(f"A real run would write {count} of {total} files. Nothing was changed.")
    else:
        say(f"Wrote {count} of {total} files." if count else f"All {total} files were there. Nothing changed.")
        say(f"Install with -e @{result['variables_file']}")
    if result["images"]:
        say("Images to mirror:")
    for image in result["images"]:
        show(image)
