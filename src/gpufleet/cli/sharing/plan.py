"""`gpufleet sharing plan`."""

from collections.abc import Sequence
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import files, offline
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.layouts import MigConfig
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import counted
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.slicing import Slicing

from ..common.output import Format, emit, say, show, table


def run(file: Path | None, names: Sequence[str], products: Sequence[str], strategy: str, output: Format) -> None:
    if file and not file.exists() and (Slicing.built_in(str(file)) or MigConfig.built_in(str(file))):
        raise FleetError(f"There is no file {file}. For the built-in configuration, write --config {file}.")
    found = offline.plan(files.read(file) if file else files.Contents(), names, products, strategy)

    def for_people() -> None:
        rows = [
            [str(gpu["index"]), gpu["product"], "on" if gpu["mig_enabled"] else "off", counted(gpu["resources"])]
            for gpu in found["gpus"]
        ]
        table(["CARD", "PRODUCT", "MIG", "OFFERS"], rows)
        show(f"\nThe node would advertise {counted(found['resources'])}.")

    for note in found["notes"]:
        say(f"Note: {note}")
    emit(found, output, for_people)
