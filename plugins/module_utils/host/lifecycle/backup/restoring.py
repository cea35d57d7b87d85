"""The servers' side of a restore. The first takes the backup, and the others join it again with nothing."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from ....base.errors import FleetError, Problem, Refused
from ....base.k3s_version import Version, choose_version, parse_version
from ....base.values import BadSetting, as_bool
from ....base.waiting import wait_until
from ....kube.errors import ApiError
from ....kube.paths import NODES, SYSTEM_SECRETS, collection, member
from ....nodes.names import NAMESPACE, ROSTER, SERVER_LABEL
from ...components.hub import layout as hub
from ...components.k3s import cluster, data, ownership, tokens
from ...components.k3s.api import connect
from ...components.k3s.files import ranges
from ...components.k3s.install import plan_k3s
from ...components.k3s.settings import Settings, read_settings
from ...components.tunnel.client import ROLE as TUNNEL
from ...components.tunnel.endpoint import public_keys
from ...engine.k3s_layout import BINARY, DATA, ETCD, JOINING, NODE_PASSWORD, RESTORING, SERVER_TOKEN, UNITS
from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import failure, unit_state
from . import archive, envelope
from .archive import Description

_UNIT = UNITS["server"]
_AGAIN = "Run the restore playbook again."


def plan_step(plan: Plan, options: Mapping[str, Any], decrypt: Callable[[bytes], bytes]) -> None:
    """Every step makes every check, so that one in check mode on each server finds all that is in the way."""
    host, backup = plan.host, Description(**options["backup"])
    k3s = {**options["settings"], "secrets": options["secrets"]}
    settings, problems = read_settings(host, k3s)
    problems += ownership.problems(host, plan.manifest, settings) + _other_network(settings, backup)
    problems += _lacks_consent(plan, backup, as_bool(options["allow_overwrite"], "restore_allow_overwrite"))
    version = _version(plan, settings, backup, problems)
    if problems:
        raise Refused(problems)
    same_cluster = tokens.ca_hash(host.read(SERVER_TOKEN)) == backup.ca_hash
    plan.result["kept_node"] = settings.node_name if same_cluster and host.exists(NODE_PASSWORD) else ""

    if settings.first:
        # In check mode the file is not sent.
        contents = envelope.contents(Path(options["staged"]), decrypt) if options.get("staged") else b""
        if options["step"] != "open":
            _plan_first(plan, {**k3s, "version": str(version)}, settings, backup, contents, options["kept_nodes"])
    elif ownership.is_ours(plan.manifest) and options["step"] == "stop":
        plan.add("stop k3s and the hub", lambda: _stop(host), [RESTORING])
    elif ownership.is_ours(plan.manifest) and options["step"] == "empty":
        plan.add(f"move this server's data aside in {DATA}", lambda: _empty(plan, backup), [JOINING, _UNIT])


def _other_network(settings: Settings, backup: Description) -> list[Problem]:
    pairs = {
        "gpufleet_cluster_cidr": (ranges(settings.cluster_cidr), backup.cluster_cidr),
        "gpufleet_service_cidr": (ranges(settings.service_cidr), backup.service_cidr),
    }
    return [
        Problem("fixed_setting", f"{name} is {wanted}, but the backup's cluster has {saved}.", "Set it to that.")
        for name, (wanted, saved) in pairs.items()
        if wanted and wanted != saved
    ]


def _lacks_consent(plan: Plan, backup: Description, allowed: bool) -> list[Problem]:
    if allowed or not plan.host.exists(ETCD) or plan.triggered(RESTORING):
        return []
    if tokens.ca_hash(plan.host.read(SERVER_TOKEN)) == backup.ca_hash:
        message = (
            f"This server holds the backup's cluster, and a restore would undo all changes since {backup.created}."
        )
    else:
        message = "This server holds another cluster than the backup's, and a restore would end it."
    fix = "If that is meant, set restore_allow_overwrite=true."
    return [Problem("live_cluster", message, fix)]


def _version(plan: Plan, settings: Settings, backup: Description, problems: list[Problem]) -> Version | None:
    """A fresh server gets the backup's release. Any other moves its data as an upgrade would."""
    installed, _ = ownership.installed_binary(plan.manifest)
    saved = parse_version(backup.k3s_version)
    wanted = settings.version or max(each for each in (installed, saved) if each)
    try:
        choose_version(wanted, saved, None, "server")
    except BadSetting:
        message = f"The backup is from k3s {saved}, whose data {wanted} cannot take."
        fix = f"Restore onto {saved} or the next minor version: set gpufleet_k3s_version, on a fresh server if need be."
        problems.append(Problem("version_skew", message, fix))
    return wanted


def _plan_first(
    plan: Plan,
    k3s: Mapping[str, Any],
    settings: Settings,
    backup: Description,
    contents: Path | bytes,
    kept: Collection[str],
) -> None:
    def load() -> None:
        _load(plan, contents, backup)
        _start(plan.host, settings)
        _admit(plan.host, settings.node_name, kept)
        _check_keys(plan.host, backup)
        cluster.mark_restored(plan.host)

    def plan_load() -> None:
        plan.add(f"replace the cluster's state and keys with those of {backup.created}", load, [RESTORING, _UNIT])

    plan_k3s(plan, k3s, {}, None, before_start=plan_load)
    plan.verify(lambda: plan.manifest.drop("pending", RESTORING))
    if (url := plan.result["cluster"]["url"]) != backup.url:
        plan.warnings.append(
            f"The cluster was at {backup.url}, and will be at {url}. A machine outside the inventory finds it only "
            "if some server has an address that the machine knew. Otherwise its owner must install again."
        )


def _stop(host: Host) -> None:
    """Disabled too, or a reboot would bring the old cluster back beside the new one. `site` enables them again."""
    for unit in (hub.WORKER_UNIT, hub.UNIT, _UNIT):
        if unit_state(host, unit).exists:
            host.must("systemctl", "disable", "--now", unit, timeout=180)


def _set_aside(plan: Plan, backup: Description) -> None:
    _stop(plan.host)
    data.set_aside(plan.host, "restore")
    # As a node, this server has pinned the tunnel's keys of the cluster that it leaves.
    if pinned := plan.manifest.section("settings").get(TUNNEL):
        plan.manifest.set("settings", TUNNEL, {**pinned, **backup.tunnel})


def _empty(plan: Plan, backup: Description) -> None:
    _set_aside(plan, backup)
    plan.manifest.drop("pending", RESTORING)


def _load(plan: Plan, contents: Path | bytes, backup: Description) -> None:
    host, snapshot = plan.host, plan.host.path(f"{DATA}/server/restoring.snapshot")
    host.path(DATA).mkdir(parents=True, exist_ok=True)
    snapshot.parent.mkdir(0o700, exist_ok=True)
    snapshot.touch(0o600)
    try:
        with snapshot.open("wb") as file:
            _, token = archive.read(contents, file)
        _set_aside(plan, backup)
        # Each later start reads it there.
        host.write(SERVER_TOKEN, f"{token}\n".encode(), 0o600)
        # With S3 in its configuration, k3s would look for the file in the bucket.
        reset = ("--cluster-reset", f"--cluster-reset-restore-path={snapshot}", "--etcd-s3=false")
        result = host.run(BINARY, "server", *reset, timeout=1800, env={"K3S_TOKEN": token})
    finally:
        snapshot.unlink()
    if not result.ok:
        earlier = f"What this server held before is in {DATA}/before-restore-*."
        raise FleetError(f"k3s did not take the backup. {earlier} {_AGAIN}\n{result.tail()}")


def _start(host: Host, settings: Settings) -> None:
    """Until the API answers. The Node cannot be Ready yet, if its name is new to the cluster."""
    since = time.time()
    host.must("systemctl", "daemon-reload")
    host.must("systemctl", "enable", _UNIT)
    host.must("systemctl", "start", "--no-block", _UNIT)

    def answers() -> bool:
        try:
            return unit_state(host, _UNIT).active and bool(connect(host).read(NODES))
        except ApiError:
            return False

    if not wait_until(answers, settings.timeout, interval=1):
        raise failure(host, _UNIT, since, f"k3s did not start with the backup's data. {_AGAIN}")


def _admit(host: Host, name: str, kept: Collection[str]) -> None:
    """Let this server's Node in, and drop those of the servers that are gone, whose names others may take."""
    api = connect(host)
    servers = api.by_name(NODES, labelSelector=SERVER_LABEL)
    gone = [server for server in servers if server != name and server not in kept]
    for server in gone:
        api.delete(NODES, server)
    # k3s' finalizer holds a Node until its server is out of etcd.
    if not wait_until(lambda: not any(api.get(NODES, server) for server in gone), 120):
        raise FleetError(f"The Nodes {', '.join(gone)} are still being deleted. See `journalctl -u k3s`; run again.")
    # A server that was set up anew since the backup has another password.
    for server in {*servers, name}:
        api.delete(SYSTEM_SECRETS, f"{server}.node-password.k3s")
    # The hub takes the entry out again, and makes a proper one when `site` registers this server.
    path = member(collection("v1", "ConfigMap", NAMESPACE), ROSTER)
    if (roster := api.get(path)) and name not in roster.get("data", {}):
        api.patch(path, {"data": {name: ""}})


def _check_keys(host: Host, backup: Description) -> None:
    """The tunnel's keys are a Secret, so reading them also shows that Secrets can be decrypted."""
    found = (tokens.ca_hash(tokens.server_token(host)), cluster.describe_hub(host).get("pin"), public_keys(host))
    if found != (backup.ca_hash, backup.hub.get("pin"), backup.tunnel):
        raise FleetError(f"k3s runs, but not with the keys that the backup describes. Use another backup. {_AGAIN}")
