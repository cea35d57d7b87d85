"""`gpufleet node doctor`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.diagnosis import (
    CannotCheck,
    Facts,
    within,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware import capture, capture_files
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.inspection import inspect
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.doctor import examine

from ... import __version__
from ..common.options import time_option
from ..common.output import Format, FormatOption, emit, printable, say, show, table

WORDS = {"failed": "FAILED", "unknown": "NOT CHECKED", "not_needed": "not needed"}


def doctor(
    bundle: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Also write a capture without secrets, for `node inspect --root`: a new folder, or a .tar.gz file.",
        ),
    ] = None,
    timeout: Annotated[int, time_option("How long a card or a server may take to answer.", allow_zero=False)] = 10,
    output: FormatOption = Format.TABLE,
) -> None:
    """Check this machine from its cards to its pods, and give a fix for each failure.

    It changes nothing. It exits 1 if a check failed or could not run, and several need root.
    """
    if bundle:
        capture_files.check_destination(bundle := bundle.expanduser())
    host = Host()
    report = examine(Facts(host, timeout))
    emit(report, output, lambda: _show(report["checks"]))
    if bundle:
        _write_bundle(host, report, bundle, timeout)
    if not report["ok"]:
        statuses = [check["status"] for check in report["checks"]]
        failed, unknown = statuses.count("failed"), statuses.count("unknown")
        raise FleetError(f"Of {len(statuses)} checks, {failed} failed and {unknown} could not run.")


def _write_bundle(host: Host, report: dict[str, Any], path: Path, seconds: int) -> None:
    try:
        taken, live = within(
            seconds, lambda: (capture.take(host, {"gpufleet": __version__, "doctor": report}), inspect(host))
        )
    except CannotCheck as error:
        raise FleetError(f"No bundle was written, since reading the machine's files hangs. {error}") from None
    capture_files.write(taken, path)
    with capture_files.opened(taken) as copy:
        if inspect(copy) != live:
            say("Warning: the capture does not read as this machine does. It may have changed meanwhile.")
    say(f"Wrote {path}. It names this machine, its cards and its hub, and holds no key, token or log.")


def _show(checks: list[dict[str, Any]]) -> None:
    rows = ([check["name"], WORDS.get(check["status"], check["status"]), check["summary"]] for check in checks)
    table(("CHECK", "RESULT", "FOUND"), rows)
    # Several checks may have one cause.
    names: dict[tuple[str, str], list[str]] = {}
    for check in checks:
        for problem in check["problems"]:
            names.setdefault((problem["message"], problem["fix"]), []).append(check["name"])
    for (message, fix), found_by in names.items():
        show(f"\n{', '.join(found_by)}: {printable(message)}\n  Fix: {printable(fix)}")
