"""The plan of an uninstall. It touches only what the manifest names, and rewrites the manifest last."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from ...base.errors import Problem, Refused
from ...base.values import Checker, as_bool, as_count
from ...nodes.tunnel_layout import LOGIN_UNIT
from ..components.boot import kernel_args
from ..components.driver import nouveau
from ..components.driver.survey import ROLE as DRIVER
from ..components.guardian import removal as shapes
from ..components.guardian import settings as guardian_settings
from ..components.k3s import footprint, ownership
from ..components.k3s.removal import containers, leave, network, sysctls, volumes
from ..components.protection.settings import ROLE as PROTECTION
from ..components.registration import removal as hub
from ..components.vfio import removal
from ..engine import mounts, package_removal, stored, undo
from ..engine.k3s_layout import DATA, JOIN_TOKEN, KUBELET_ROOT, KUBEVIRT, RUN_DIR, UNITS
from ..engine.layout import HOME
from ..engine.manifest import CHANGES, MANIFEST, REBUILT, STATE_DIR, Manifest, is_due
from ..engine.plan import BACKUPS, Plan
from ..engine.system import Host
from ..engine.systemd import HEADER, UNIT_DIR, unit_state
from . import local_pause

RUNTIME = "runtime"
BEGUN = "uninstall"
LONGEST_WAIT = 7 * 24 * 3600
SWITCHES = ("force", "purge_driver", "keep_cli", "delete_cluster", "delete_volumes")
# All mounts in these are the cluster's. One elsewhere in k3s' folder is a disk of the operator's.
_MOUNTED = (RUN_DIR, KUBELET_ROOT, f"{DATA}/agent/containerd/tmpmounts")
_FOLDERS = ("/etc/gpufleet", HOME, STATE_DIR)

Entries = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Options:
    force: bool = False
    purge_driver: bool = False
    keep_cli: bool = False
    delete_cluster: bool = False
    delete_volumes: bool = False
    timeout: int = 60
    leaving: Collection[str] = ()


def read_options(values: Mapping[str, Any]) -> Options:
    check = Checker()
    switches = {name: check.take(False, as_bool, values[name], f"uninstall_{name}") for name in SWITCHES}
    timeout = check.take(0, as_count, values["timeout"], "uninstall_timeout", 0, LONGEST_WAIT)
    if check.problems:
        raise Refused(check.problems)
    return Options(**switches, timeout=timeout, leaving=values["leaving"] or ())


def has_traces(host: Host) -> bool:
    return is_due(host) or volumes.were_kept(host) or shapes.is_recorded(host)


def plan_uninstall(plan: Plan, options: Options, say: Callable[[str], object] = lambda _: None) -> None:
    host, manifest = plan.host, plan.manifest
    name = manifest.section("settings").get("k3s", {}).get("node_name") or hub.registered_name(host)
    plan.result.update(node_name=name, admin_command="", stays=[], volumes=[], not_restored=[])
    if not has_traces(host):
        return
    manifest.outlast_full_disk()
    staying = {role for role, stays in ((DRIVER, not options.purge_driver), (RUNTIME, options.keep_cli)) if stays}
    going = _entries(manifest, lambda role: role not in staying)
    kept = _entries(manifest, lambda role: role in staying)
    plan.result["stays"] = sorted({manifest.role_of("paths", path) for path in kept["paths"]})
    # A folder of one role's may hold a file of another's that stays.
    shared = {folder for folder in going["paths"] if any(mounts.inside(path, folder) for path in kept["paths"])}
    # The runtime goes last, so that a run which stops early leaves the command that can finish it.
    runtime = _entries(manifest, lambda role: role == RUNTIME and role not in staying)
    paths = {path: before for path, before in going["paths"].items() if path not in {*runtime["paths"], *shared}}
    has_k3s = ownership.is_ours(manifest)
    server = f"{UNIT_DIR}/{UNITS['server']}" in paths or (has_k3s and host.exists(f"{DATA}/server/db"))

    if LOGIN_UNIT in undo.own_units(paths):
        leave.check_connection(host)
    removal.check(host)
    if manifest.rebuilt:
        _tell_losses(plan)
    if has_k3s:
        _plan_leaving(plan, options, name, server, say)
    undo.plan_units(plan, going["services"], paths)
    if name and not server:
        hub.plan_notice(plan, name)
    if has_k3s:
        _plan_cluster_remains(plan, going)
    has_volumes = has_k3s or volumes.were_kept(host)
    if has_volumes:
        volumes.plan_fate(plan, options.delete_volumes)
    removal.plan_return(plan, [*going["services"], *undo.own_units(paths)])
    shapes.plan_return(plan)
    if has_k3s or PROTECTION in manifest.section("settings"):
        plan.add("remove the firewall table that shields this machine", lambda: network.remove_protection(host))
    # No step before this one needs room on a disk, and this one makes it.
    undo.plan_state(plan, going["state"], lambda: _spared(host))
    if has_volumes:
        volumes.plan_note(plan)
    kernel_args.plan_removal(plan)
    if local_pause.stands(host):
        plan.add("lift the pause on this machine", lambda: local_pause.lift(host))
    undo.plan_paths(plan, {**paths, JOIN_TOKEN: None})
    if any(path.startswith(f"{UNIT_DIR}/") for path in paths):
        plan.add("reload systemd", lambda: undo.forget_units(host, undo.own_units(paths)))
    undo.plan_users(plan, going["users"])
    _plan_packages(plan, going["packages"], options)
    if nouveau.CONFIG in paths and (rebuild := nouveau.rebuilder(host)):
        plan.add("rebuild the initramfs", lambda: host.must(*rebuild, timeout=900))
    undo.plan_paths(plan, runtime["paths"])
    changes = plan.steps or any(going[section] for section in CHANGES if section != "parents")
    if changes or (is_due(host) and not plan.result["stays"]):
        _plan_forgetting(plan, staying, kept, [folder for folder in shared if going["paths"][folder] is None])


def _spared(host: Host) -> list[str]:
    return [*volumes.spared(host), *filter(host.exists, shapes.RECORD)]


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


def _plan_leaving(plan: Plan, options: Options, name: str, server: bool, say: Callable[[str], object]) -> None:
    host, unit = plan.host, UNITS["server" if server else "agent"]
    _refuse_a_rival(plan)
    state = unit_state(host, unit)
    # A run that was killed has passed these checks, unless the machine has been installed again since.
    if state.enabled or state.activity != "inactive" or not plan.triggered(BEGUN):
        if server:
            # A server that never made its database has no cluster to ask.
            force = options.force or not host.exists(f"{DATA}/server")
            leave.check_server(host, name, options.delete_cluster, force, options.leaving)
        leave.plan_emptying(plan, name, options.force, options.timeout, say)

        def begin() -> None:
            plan.manifest.drop("pending", hub.DROPPED)
            plan.manifest.set("pending", BEGUN, True)

        plan.add("record that the uninstall has begun", begin)


def _refuse_a_rival(plan: Plan) -> None:
    """Its pods, rules and folders could not be told from ours."""
    host = plan.host
    units = (f"{UNIT_DIR}/{unit}" for unit in UNITS.values())
    # k3s' own install script writes this file beside each unit.
    rivals = [
        ("k3s", unit) for unit in units if host.exists(f"{unit}.env") and HEADER.strip() not in str(host.read(unit))
    ]
    rivals += [(name, sign) for name, sign, _ in ownership.OTHERS if host.exists(sign)]
    if rivals:
        fix = "It shares folders and firewall rules with gpufleet's, and would be harmed. Remove it first."
        raise Refused(
            Problem("foreign_kubernetes", f"Someone has since installed {n} here ({s}).", fix) for n, s in rivals
        )


def _plan_cluster_remains(plan: Plan, going: Entries) -> None:
    host = plan.host

    def unmount() -> None:
        namespaces = containers.network_namespaces(host)
        # KubeVirt's folders are the cluster's only if they were not there before it.
        ours = [folder for folder in KUBEVIRT if going["state"].get(folder, True) is None]
        mounts.unmount(host, [*mounts.below(host, [*_MOUNTED, *ours]), *namespaces])
        undo.delete(plan, *namespaces, *containers.leftovers(host))

    # Nothing is on record if k3s never came to start.
    if not going["network"]:
        return
    plan.add("end the cluster's containers", lambda: containers.end(host))
    plan.add("unmount the cluster's volumes", unmount)
    plan.add(
        "remove the cluster's interfaces, routes and firewall rules", lambda: network.remove(host, going["network"])
    )
    values = sysctls.changed(host, going["sysctls"])
    needed = [key for key in values if key in footprint.FORWARDING]
    if needed and (others := sysctls.forwarders(host)):
        plan.warnings.append(f"Packet forwarding stays on until the next boot, as {', '.join(others)} may need it.")
        values = {key: value for key, value in values.items() if key not in needed}
    if values:
        listed = ", ".join(f"{key.replace('/', '.')}={value}" for key, value in values.items())
        plan.add(f"restore {listed}", lambda: sysctls.restore(host, values, going["sysctls"]))


def _plan_packages(plan: Plan, recorded: Mapping[str, Any], options: Options) -> None:
    added = [name for name, before in recorded.items() if before is None]
    names, needed = package_removal.split(plan.package_manager, added) if added else ([], {})
    if needed:
        reasons = ", ".join(f"{name} (for {needer})" for name, needer in sorted(needed.items()))
        plan.warnings.append(f"These packages stay, since others need them: {reasons}.")
    if names:
        plan.add(f"remove the packages {', '.join(names)}", lambda: package_removal.remove(plan.package_manager, names))
    driver = plan.manifest.section("settings").get(DRIVER)
    if options.purge_driver and driver and driver.get("installed"):
        plan.warnings.append("The driver's kernel modules stay loaded until the next boot.")
    elif options.purge_driver and driver:
        plan.warnings.append("The NVIDIA driver stays, since gpufleet did not install it.")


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
