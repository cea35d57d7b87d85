"""nvidia-ctk: `cdi generate`, `cdi list` and `system create-device-nodes`."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from lab.guest.cards import cdi
from lab.guest.cards.machine import CONTROL_NODES, Machine, Refused

VERSION = "1.20.0"
# The package of another release names that here.
VERSION_FILE = Path("/usr/lib/nvidia-container-toolkit/version")
CDI_VERSION = "0.5.0"
STRATEGIES = ("index", "uuid", "type-index")
CDI_NAME = re.compile(r"[A-Za-z]([\w.-]*[A-Za-z0-9])?")


def main(arguments: list[str]) -> int:
    options = _parser(VERSION_FILE.read_text() if VERSION_FILE.exists() else VERSION).parse_args(arguments)
    try:
        options.run(options)
    except Refused as error:
        raise Refused(f'level=error msg="{error}"') from error
    return 0


def _parser(version: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nvidia-ctk", allow_abbrev=False)
    parser.add_argument("-v", "--version", action="version", version=f"NVIDIA Container Toolkit CLI version {version}")
    parser.set_defaults(release=_numbers(version))
    parser.add_argument("--quiet", action="store_true")
    groups = parser.add_subparsers(required=True)
    cdi_commands = groups.add_parser("cdi").add_subparsers(required=True)

    generate = cdi_commands.add_parser("generate", allow_abbrev=False)
    generate.set_defaults(run=_generate)
    generate.add_argument("--output", default=os.environ.get("NVIDIA_CTK_CDI_OUTPUT_FILE_PATH", ""))
    generate.add_argument("--format", type=str.lower)
    generate.add_argument("--mode", "--discovery-mode", choices=["auto", "nvml"])
    generate.add_argument("--vendor", "--cdi-vendor", default="nvidia.com")
    generate.add_argument("--class", "--cdi-class", dest="kind", default="gpu")
    generate.add_argument("--no-all-device", action="store_true")
    generate.add_argument("--device-name-strategy", dest="strategies", action="extend", type=_split)
    generate.add_argument(
        "--device-id", "--device-ids", "--device", "--devices", dest="ids", action="extend", type=_split
    )

    listing = cdi_commands.add_parser("list")
    listing.set_defaults(run=_list)
    listing.add_argument("--spec-dir", action="append")

    nodes = groups.add_parser("system").add_subparsers(required=True).add_parser("create-device-nodes")
    nodes.set_defaults(run=_create_device_nodes)
    for flag in ("--control-devices", "--load-kernel-modules", "--dry-run"):
        nodes.add_argument(flag, action="store_true")
    return parser


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _split(text: str) -> list[str]:
    return text.split(",")


def _generate(options: argparse.Namespace) -> None:
    form = options.format or ("json" if options.output.lower().endswith(".json") else "yaml")
    strategies, ids = options.strategies or ["index", "uuid"], options.ids or ["all"]
    if form not in ("json", "yaml"):
        raise Refused(f"invalid output format: {form}")
    if unknown := set(strategies) - set(STRATEGIES):
        raise Refused(f"invalid device name strategy: {unknown.pop()}")
    for part, name in (("vendor", options.vendor), ("class", options.kind)):
        if not CDI_NAME.fullmatch(name):
            raise Refused(f"invalid CDI {part} name: {name}")
    try:
        gpus = cdi.Nvml().gpus(ids)
    except Refused as error:
        raise Refused(f"failed to generate CDI spec: failed to create device CDI specs: {error}") from error

    devices = {gpu.name(strategy): gpu.edits() for gpu in gpus for strategy in strategies}
    if "none" in ids:
        devices = {"none": {"env": ["NVCT_EMPTY_DEVICE="]}}
    elif not devices:
        raise Refused("failed to write spec: invalid CDI Spec: invalid spec, no devices")
    elif not options.no_all_device:
        nodes = {node["path"]: node for gpu in gpus for node in gpu.edits()["deviceNodes"]}
        devices["all"] = {"deviceNodes": list(nodes.values())}
    spec = {
        "cdiVersion": CDI_VERSION,
        "kind": f"{options.vendor}/{options.kind}",
        "devices": [{"name": name, "containerEdits": edits} for name, edits in sorted(devices.items())],
        "containerEdits": cdi.common_edits(),
    }
    if options.output:
        output = Path(
            options.output if Path(options.output).suffix in (".json", ".yaml") else f"{options.output}.{form}"
        )
        output.parent.mkdir(parents=True, exist_ok=True)
        draft = output.with_name(f"spec.{os.getpid()}.tmp")
        draft.write_text(_render(spec, output.suffix[1:]))
        draft.replace(output)
    else:
        print(_render(spec, form))
    _log(options, f"Generated CDI spec with version {CDI_VERSION}")


def _render(spec: object, form: str) -> str:
    return json.dumps(spec) if form == "json" else yaml.safe_dump(spec, explicit_start=True, sort_keys=False)


def _list(options: argparse.Namespace) -> None:
    names = sorted(dict(cdi.installed_devices(options.spec_dir or cdi.SPEC_FOLDERS)))
    _log(options, f"Found {len(names)} CDI devices")
    for name in names:
        print(name)


def _create_device_nodes(options: argparse.Namespace) -> None:
    if options.dry_run:
        return
    for module in ("nvidia", "nvidia-uvm", "nvidia-modeset") if options.load_kernel_modules else ():
        if subprocess.run(["/usr/sbin/modprobe", module], capture_output=True).returncode:
            raise Refused(f"failed to load NVIDIA kernel modules: failed to load module {module}: exit status 1")
    machine = Machine()
    if options.control_devices and options.release < (1, 14, 6) and _lacks_frontend():
        raise Refused(
            "failed to create NVIDIA control device nodes: failed to create device node nvidiactl: "
            "failed to determine major: invalid device node"
        )
    for name in CONTROL_NODES if options.control_devices else ():
        try:
            machine.make_control_node(name)
        except Refused as error:
            raise Refused(f"failed to create NVIDIA control device nodes: {error}") from error


def _lacks_frontend() -> bool:
    """Old toolkits look for the device nvidia-frontend, which drivers from 550.40 call nvidia."""
    loaded = Path("/sys/module/nvidia/version")
    return not loaded.exists() or _numbers(loaded.read_text()) >= (550, 40)


def _log(options: argparse.Namespace, message: str) -> None:
    if not options.quiet:
        print(f'level=info msg="{message}"', file=sys.stderr)
