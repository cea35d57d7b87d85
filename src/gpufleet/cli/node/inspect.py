"""`gpufleet node inspect`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware import inspection

from ..common.output import Format, FormatOption, emit, printable, say, show, table

UNKNOWN = "unknown"
PARTS = ("sys", "proc", "etc")


def inspect(
    root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read a capture of a machine: a folder, or the doctor's .tar.gz.")
    ] = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show the cards, the driver they need and any problems.

    It only reads files, and needs neither root nor a network.
    """
    report = _of_archive(root) if root and root.is_file() else _of_folder(root or Path("/"))
    emit(report, output, lambda: _show(report))


def _of_archive(path: Path) -> dict[str, Any]:
    from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware import capture_files

    with capture_files.opened(capture_files.read_archive(path)) as copy:
        return _of_folder(copy.root, path)


def _of_folder(root: Path, shown: Path | None = None) -> dict[str, Any]:
    if not root.is_dir():
        found = "is not a folder" if root.exists() else "does not exist"
        raise FleetError(f"{root} {found}. Give --root the folder that holds sys/, proc/ and etc/.")
    if not os.access(root, os.X_OK):
        raise FleetError(f"{root} cannot be read. Run this as a user who may enter it.")
    if not any(os.path.lexists(root / part) for part in PARTS):
        say(f"Warning: {shown or root} holds none of sys/, proc/ and etc/, so everything is unknown.")
    return inspection.inspect(Host(root))


def _show(report: dict[str, Any]) -> None:
    system, driver, choice = report["system"], report["driver"], report["driver_choice"]
    limit = choice["max_branch"] and f"branch {choice['max_branch']} at most"
    base = system["base"] and f"(based on {system['base']})"
    facts = [
        ("Node name", report["node_name"] or UNKNOWN),
        ("System", _join(" ", system["id"], system["version"], base) or UNKNOWN),
        ("Kernel", _join(" ", system["kernel"], system["architecture"]) or UNKNOWN),
        ("Secure Boot", _switch(report["secure_boot"], "on", "off")),
        ("IOMMU", _switch(report["iommu"]["enabled"], "on", "off")),
        ("Loaded driver", _join(", ", driver["version"], driver["flavor"]) or "none found"),
    ]
    if report["gpus"]:
        facts.append(("Cards need", _join(", ", choice["flavor"], limit) or UNKNOWN))
    if report["nvswitches"]:
        facts.append(("NVSwitches", ", ".join(report["nvswitches"])))
    table(("", ""), facts)
    show()
    if report["gpus"]:
        headings = ("ADDRESS", "DEVICE", "ARCHITECTURE", "DRIVER", "MINOR", "NUMA", "IOMMU GROUP", "PASSTHROUGH")
        table(headings, map(_row, report["gpus"]))
    else:
        show("No NVIDIA card was found.")
    reasons = [reason for gpu in report["gpus"] for reason in gpu["passthrough"]["reasons"]]
    _section("Passthrough to VMs (containers do not need it):", reasons)
    _section("Problems:", [f"{problem['message']} {problem['fix']}" for problem in report["problems"]])


def _row(gpu: dict[str, Any]) -> list[str]:
    keys = ("address", "device_id", "architecture", "driver", "minor", "numa_node", "iommu_group")
    cells = ["-" if gpu[key] is None else str(gpu[key]) for key in keys]
    return [*cells, _switch(gpu["passthrough"]["ok"], "yes", "no")]


def _section(title: str, items: list[str]) -> None:
    if items:
        show(f"\n{title}")
        for item in dict.fromkeys(items):
            show(f"- {printable(item)}")


def _switch(value: bool | None, on: str, off: str) -> str:
    return UNKNOWN if value is None else on if value else off


def _join(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))
