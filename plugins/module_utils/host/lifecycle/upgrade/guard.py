"""Keeps a plain run of `site` from doing a rollout's work with no hold and no gate, and from undoing one."""

from ....base.errors import Problem
from ....nodes.releases import numbers
from ....version import VERSION
from ...components.k3s.ownership import installed_binary
from ...components.k3s.settings import Settings
from ...engine.manifest import Manifest
from ...engine.system import Host
from . import record

_UPGRADE = "`gpufleet fleet upgrade`, or on a lent machine `sudo gpufleet node upgrade`"


def problems(host: Host, manifest: Manifest, settings: Settings) -> list[Problem]:
    if not manifest.has("k3s"):
        return []
    # One that has failed for good leaves a machine that may need the roles' repairs.
    if (started := record.unfinished(manifest)) and not started.get("failed"):
        message = "An upgrade of this machine is under way, or was cut short."
        return [Problem("unfinished_upgrade", message, f"Let it end, or finish it with {_UPGRADE}.")]
    found, installed = [], record.installed_version(host)
    if installed and installed != VERSION:
        newer = numbers(installed) > numbers(VERSION)
        fix = f"Use gpufleet {installed} or later." if newer else f"First run {_UPGRADE}."
        found.append(Problem("other_release", f"It runs gpufleet {installed}, and this is {VERSION}.", fix))
    if settings.sha256 and (kept := notes(manifest, settings)):
        found.append(Problem("other_release", "k3s_sha256 is for another k3s than the installed one.", kept[0]))
    return found


def notes(manifest: Manifest, settings: Settings) -> list[str]:
    installed, _ = installed_binary(manifest)
    if not (installed and settings.version and settings.version > installed):
        return []
    stays = f"gpufleet_k3s_version is {settings.version}, but {installed} is installed and stays."
    return [f"{stays} To change it, run {_UPGRADE}."]
