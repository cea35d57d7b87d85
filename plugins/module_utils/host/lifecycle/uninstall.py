"""The plan of an uninstall. It touches only what the manifest names, and rewrites the manifest last."""

from collections.abc import Callable, Collection, Mapping
from pathlib import PurePosixPath
from typing import Any

from ...base.values import read_or_refuse
from ..components import registry
from ..components.component import Entries, Removal, UninstallOptions
from ..components.driver import nouveau
from ..components.guardian import settings as guardian_settings
from ..components.k3s import ownership
from ..components.registration.removal import registered_name
from ..engine import mounts, stored, undo
from ..engine.k3s_layout import DATA, JOIN_TOKEN, UNITS
from ..engine.layout import HOME
from ..engine.manifest import CHANGES, MANIFEST, REBUILT, STATE_DIR, Manifest, is_due
from ..engine.plan import BACKUPS, Plan
from ..engine.system import Host
from ..engine.systemd import UNIT_DIR
from . import local_pause

SWITCHES = ("force", "purge_driver", "keep_cli", "delete_cluster", "delete_volumes")
_FOLDERS = ("/etc/gpufleet", HOME, STATE_DIR)


def read_options(values: Mapping[str, Any]) -> UninstallOptions:
    return read_or_refuse(UninstallOptions, values, "uninstall")


def has_traces(host: Host) -> bool:
    return is_due(host) or any(component.has_remains(host) for component in registry.COMPONENTS)


def plan_uninstall(plan: Plan, options: UninstallOptions, say: Callable[[str], object] = lambda _: None) -> None:
    host, manifest = plan.host, plan.manifest
    name = manifest.settings("k3s").get("node_name") or registered_name(host)
    plan.result.update(node_name=name, admin_command="", stays=[], volumes=[], not_restored=[])
    if not has_traces(host):
        return
    manifest.outlast_full_disk()
    registry.import_all()
    components = list(reversed(registry.COMPONENTS))
    staying = {component.part for component in components if component.stays(options)}
    going = _entries(manifest, lambda role: role not in staying)
    kept = _entries(manifest, lambda role: role in staying)
    plan.result["stays"] = sorted({manifest.role_of("paths", path) for path in kept["paths"]})
    # A folder of one role's may hold a file of another's that stays.
    shared = {folder for folder in going["paths"] if any(mounts.inside(path, folder) for path in kept["paths"])}
    # The runtime goes last, so that a run which stops early leaves the command that can finish it.
    runtime = _entries(manifest, lambda role: role == registry.Runtime.name and role not in staying)
    paths = {path: before for path, before in going["paths"].items() if path not in {*runtime["paths"], *shared}}
    has_k3s = ownership.is_ours(manifest)
    server = f"{UNIT_DIR}/{UNITS['server']}" in paths or (has_k3s and host.exists(f"{DATA}/server/db"))

    removal = Removal(options, say, name, has_k3s, server, going, paths, undo.own_units(paths))
    if manifest.rebuilt:
        _tell_losses(plan)

    for component in components:
        component.prepare_removal(plan, removal)
    undo.plan_units(plan, going["services"], paths)
    for component in components:
        component.plan_stop(plan, removal)
    for component in components:
        component.plan_removal(plan, removal)
    # No step before this one needs room on a disk, and this one makes it.
    undo.plan_state(plan, going["state"], lambda: _spared(host))
    for component in components:
        component.plan_cleanup(plan, removal)
    if local_pause.stands(host):
        plan.add("lift the pause on this machine", lambda: local_pause.lift(host))
    undo.plan_paths(plan, {**paths, JOIN_TOKEN: None})
    if any(path.startswith(f"{UNIT_DIR}/") for path in paths):
        plan.add("reload systemd", lambda: undo.forget_units(host, removal.units))
    undo.plan_users(plan, going["users"])
    _plan_packages(plan, going["packages"])
    for component in components:
        component.finish_removal(plan, removal)
    undo.plan_paths(plan, runtime["paths"])
    changes = plan.steps or any(going[section] for section in CHANGES if section != "parents")
    if changes or (is_due(host) and not plan.result["stays"]):
        _plan_forgetting(plan, staying, kept, [folder for folder in shared if going["paths"][folder] is None])


def _spared(host: Host) -> list[str]:
    return [path for component in registry.COMPONENTS for path in component.spared(host)]


def _unplaced_backups(plan: Plan) -> list[str]:
    """The owner's own files, where a lost manifest alone knew their places."""
    placed = [before.get("backup") for before in plan.manifest.section("paths").values() if before]
    found = (f"{BACKUPS}/{name}" for name in plan.host.names(BACKUPS) if plan.manifest.rebuilt)
    return [path for path in found if path not in placed]


def _tell_losses(plan: Plan) -> None:
    undo.left_undone(
        plan,
        f"{MANIFEST} and its copy were lost, so only what is certainly gpufleet's is removed. These stay as they are: "
        "the packages that it installed, the driver among them, with their signing keys; services that it enabled; "
        "kernel options that it added with grubby; and the kernel's settings, until the next boot.",
    )
    if backups := _unplaced_backups(plan):
        undo.left_undone(plan, f"It replaced files of yours. Put these originals back: {', '.join(backups)}.")


def _entries(manifest: Manifest, wanted: Callable[[str], bool]) -> Entries:
    return {
        section: {
            key: value for key, value in manifest.section(section).items() if wanted(manifest.role_of(section, key))
        }
        for section in CHANGES
    }


def _plan_packages(plan: Plan, recorded: Mapping[str, Any]) -> None:
    added = [name for name, before in recorded.items() if before is None]
    names, needed = plan.package_manager.removable(added) if added else ([], {})
    if needed:
        reasons = ", ".join(f"{name} (for {needer})" for name, needer in sorted(needed.items()))
        plan.warnings.append(f"These packages stay, since others need them: {reasons}.")
    if names:
        plan.add(f"remove the packages {', '.join(names)}", lambda: plan.package_manager.remove(names))


def _plan_forgetting(plan: Plan, staying: Collection[str], kept: Entries, shared: Collection[str]) -> None:
    host, manifest = plan.host, plan.manifest
    settings = {role: values for role, values in manifest.section("settings").items() if role in staying}
    remains = any(entries for section, entries in kept.items() if section != "parents") or bool(settings)
    settings |= {REBUILT: {}} if manifest.rebuilt else {}
    held = [*kept["paths"], *kept["state"], *([MANIFEST] if remains else [])]

    def forget() -> None:
        backups = [before.get("backup") for before in manifest.section("paths").values() if before]
        parents = {*manifest.section("parents"), *shared}
        for folder in (folder for folder in _FOLDERS if folder in parents and folder != STATE_DIR):
            if not any(mounts.inside(path, folder) for path in held):
                undo.delete(plan, folder)
        undo.prune(host, [guardian_settings.STATE_DIR])
        undo.prune(host, [folder for folder in parents if not any(mounts.inside(path, folder) for path in held)])
        if not remains:
            spared = [*_spared(host), *_unplaced_backups(plan)]
            # One by one, since the folder may be a disk of its own.
            inside = (f"{STATE_DIR}/{name}" for name in host.names(STATE_DIR))
            undo.delete(plan, *inside, keep=[*spared, MANIFEST, MANIFEST + stored.COPY])
            stored.remove(host.path(MANIFEST))
            undo.prune(host, [STATE_DIR])
            return
        names = {*kept["paths"], *kept["services"]}
        kept["parents"] = {folder: None for folder in parents if host.exists(folder)}
        inputs = {key: value for key, value in manifest.section("inputs").items() if key in names}
        pending = {k: v for k, v in manifest.section("pending").items() if k in names or k.startswith(tuple(staying))}
        if nouveau.CONFIG in names and plan.triggered(nouveau.INITRAMFS):
            pending[nouveau.INITRAMFS] = True
        manifest.replace({**kept, "settings": settings, "inputs": inputs, "pending": pending})
        needed = [before.get("backup") for before in kept["paths"].values() if before]
        undo.delete(plan, *(backup for backup in backups if backup and backup not in needed))
        undo.prune(host, {str(PurePosixPath(backup).parent) for backup in backups if backup})

    plan.add(f"leave only what stays in {MANIFEST}" if remains else f"remove {STATE_DIR}", forget)
