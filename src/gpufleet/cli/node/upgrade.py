"""`gpufleet node upgrade`: the steps of a rollout, taken by the machine itself."""

import http.client
import io
import os
import signal
import sys
import zipfile
from contextlib import closing, suppress
from functools import partial
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Problem, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.base.k3s_version import parse_version, target_version
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import gate, plan, progress
from ansible_collections.gpufleet.core.plugins.module_utils.host.components import registry
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import hub_client
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import bundle, installer
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import KUBELET_KUBECONFIG
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.layout import PYTHON
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest, host_lock
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import restore
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade import record
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade.steps import Upgrade
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade.survey import survey
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain, holds, maintenance, notices, status
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient, HubUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.releases import K3S
from ansible_collections.gpufleet.core.plugins.module_utils.service import nodes
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from ...client import Client
from ..common import local_plan, prompts
from ..common.options import DryRunOption, YesOption
from ..common.output import Format, FormatOption, emit, say, show

# A node may place only its owner's hold. By this reason a later run knows the one that it may lift.
REASON = "gpufleet node upgrade"
STEP_SECONDS = 300
_ENDINGS = {
    maintenance.ABORTED: "{reason}\nNothing was upgraded. Try again later.",
    maintenance.DECLINED: "{reason} Nothing was upgraded. Close what uses the cards, or pass --reboot.",
    maintenance.FAILED: "The upgrade failed: {reason}\nGoing back failed too: {rollback_failure}\n"
    "The machine stays paused. `sudo gpufleet node doctor` looks for the cause.",
}


class _Downloader(HubClient):
    def code(self) -> dict[str, bytes]:
        """The hub's own release, out of the installer that invitations fetch."""
        failures = []
        for address in self.addresses:
            try:
                with closing(self._connect(address)) as connection:
                    _, content, _ = self._exchange(connection, "GET", installer.PATH, None)
                with zipfile.ZipFile(io.BytesIO(content)) as archive:
                    names = (name for name in archive.namelist() if "/" in name and not name.endswith("/"))
                    return {name: archive.read(name) for name in names}
            except (OSError, http.client.HTTPException, zipfile.BadZipFile) as error:
                failures.append(f"{address}: {error}")
        raise HubUnreachable(f"The hub's release cannot be fetched ({'; '.join(failures)}). Nothing was changed.")


class _Machine:
    """What the cluster asks of this machine. It asks the hub, since its own k3s may be what an upgrade has broken."""

    def __init__(self, host: Host) -> None:
        recorded = Manifest(host).section("settings")
        if recorded.get("k3s", {}).get("role") == "server":
            raise FleetError("This machine is a server. Upgrade it with `gpufleet fleet upgrade`.")
        hub = hub_client(host)
        if "options" not in recorded.get("k3s", {}):
            raise FleetError("This machine has not joined a cluster. Run `sudo gpufleet node install`.")
        self.name: str = recorded["k3s"]["node_name"]
        self.api = KubeClient(host.path(KUBELET_KUBECONFIG))
        self.session = Client(hub, lambda: Context.open(host.path(KUBELET_KUBECONFIG), timeout=15))
        self.cluster = hub.request("GET", "/hub")["cluster"]
        servers = parse_version(self.cluster["version"])
        self.code = _Downloader(hub.addresses[:1], hub.pin).code()
        self.notice = nodes.read(self.session, self.name).get("upgrade")
        wish = self.notice["driver"] if self.notice else {}
        # A wish replaces all of the earlier choices, since an old version would contradict a new branch.
        driver = {**recorded.get("nvidia_driver", {}), **dict.fromkeys(notices.DRIVER_CHOICES), **wish}
        self.settings = {"k3s": {"version": "", "sha256": ""}, "driver": driver, "runtime": recorded["runtime"]}
        self.survey = survey(host, {**self.settings, "allow_downgrade": False})
        if self.survey["problems"]:
            raise Refused(Problem(**problem) for problem in self.survey["problems"])
        installed = parse_version(self.survey["versions"][K3S])
        # The hub knows of a server's new k3s before the canary has passed, and the notice only afterwards.
        wanted = parse_version(self.notice["k3s"]) if self.notice else installed
        k3s = target_version(max(filter(None, [wanted, installed])), installed, servers, "agent")
        self.changes, self.drain = plan.changes_for(self.survey, k3s, record.release_of(self.code))
        self.target = plan.target_for(self.survey, k3s, self.changes)

    def own_hold(self) -> holds.Hold | None:
        held = nodes.read(self.session, self.name)["holds"]
        return next((hold for hold in held if hold["holder"] == holds.OWNER), None)

    def is_paused_for_this(self) -> bool:
        return (hold := self.own_hold()) is not None and hold["reason"] == REASON

    def sign_off(self) -> None:
        """Only the operator's listing depends on it, and the next run makes up for it."""
        if self.notice:
            with suppress(ApiUnreachable):
                notices.write(self.api, self.name, self.notice, done=True)


class _OwnUpgrade(maintenance.Maintenance):
    failures = (Exception,)  # A fault in the new release is a reason to go back too.

    def __init__(self, host: Host, machine: _Machine, reboot: bool, timeout: int, output: Format) -> None:
        self._machine, self._reboot, self._timeout, self._output = machine, reboot, timeout, output
        self.upgrade = Upgrade(host, STEP_SECONDS, lambda step: say(f"  {step}"))
        self.resumed = bool(self.upgrade.started)

    def hold(self) -> None:
        if not self._machine.own_hold():
            say("  pause this machine")
            nodes.pause(self._machine.session, self._machine.name, REASON)

    def drain(self) -> None:
        session, name = self._machine.session, self._machine.name
        if self._machine.drain and nodes.read(session, name)["status"] != status.OFFLINE:
            try:
                drain.wait_until_empty(
                    lambda: nodes.evict(session, name),
                    self._timeout,
                    lambda left: say(f"  wait for {drain.title(left[0])}"),
                )
            except (drain.NotEmpty, drain.Immovable) as error:
                # Its last line is advice for `gpufleet node pause`.
                raise FleetError(str(error).rpartition("\n")[0]) from None

    def change(self) -> None:
        machine, upgrade = self._machine, self.upgrade
        if failure := upgrade.started.get("going_back"):
            raise FleetError(failure)
        if record.release_of(machine.code) != record.release_of(record.installed_code(upgrade.host)):
            upgrade.install_code(machine.settings["runtime"], bundle.pack(machine.code))
            self._hand_over()
        # A reboot that the plan did not announce is not made necessary behind the owner's back.
        may_reboot = self._reboot or bool(machine.survey["reboot"]) or self.resumed
        self._reboot_if(upgrade.forward(machine.target, machine.settings, "", may_reboot))

    def verify(self) -> None:
        """A node may start no pod, so there is no probe."""
        gate.await_cards(self._machine.api, self._machine.name, {}, STEP_SECONDS)

    def roll_back(self) -> None:
        say(f"That failed: {self.progress.reason}\nGoing back.")
        self._reboot_if(self.upgrade.back(self.progress.reason, may_reboot=True))

    def release(self) -> None:
        if self.progress.state == maintenance.DONE:
            self.upgrade.keep()
            self._apply_defaults()
            self._machine.sign_off()
        if self._machine.is_paused_for_this():
            say("  resume this machine")
            nodes.resume(self._machine.session, self._machine.name, holds.OWNER)

    def _apply_defaults(self) -> None:
        """What `site` does after a rollout, since no operator's run comes here.

        The upgrade has planned all but the settings of k3s, which could not be taken back. The guardian follows it.
        """
        host, name = self.upgrade.host, self._machine.name
        request = {"node_name": name, "cluster": {**self._machine.cluster, "nodes": [name]}, "ready": True}
        try:
            for part in (registry.K3s.name, registry.Guardian.name):
                plan_part = partial(restore.plan_part, request={**request, "part": part})
                local_plan.warn(local_plan.carry_out(Plan(host, Manifest(host, part)), plan_part))
            self.verify()
        except FleetError as error:
            fix = "The machine stays paused until the same command succeeds."
            raise FleetError(f"The new release is installed, but its settings are not: {error}\n{fix}") from None

    def _hand_over(self) -> None:
        """The new release does the rest, since only it knows what its services need. The exec ends the lock."""
        options = ["--yes", f"--timeout={self._timeout}", f"--output={self._output}", *["--reboot"] * self._reboot]
        sys.stdout.flush()
        os.execv(PYTHON, [PYTHON, "-I", "-m", "gpufleet", "node", "upgrade", *options])

    def _reboot_if(self, cause: str) -> None:
        if not cause:
            return
        again = "run the same command again, which ends the upgrade. Until then the machine stays paused."
        if not self._reboot:
            raise maintenance.Suspended(f"A reboot is needed: {cause}. Reboot this machine and {again}")
        # The shutdown ends the terminal's session, perhaps before systemctl has returned.
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        say(f"Rebooting now. Afterwards {again}")
        self.upgrade.host.must("systemctl", "reboot")
        raise maintenance.Suspended("The upgrade is not finished until then.")


def upgrade(
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    reboot: Annotated[bool, typer.Option("--reboot", help="Reboot at once if the driver needs it.")] = False,
    timeout: Annotated[
        int, typer.Option(min=1, max=86400, metavar="SECONDS", help="How long the cluster's work may take to leave.")
    ] = 600,
    output: FormatOption = Format.TABLE,
) -> None:
    """Bring this machine to the cluster's versions.

    It upgrades gpufleet, k3s and the driver, with the machine paused, and goes back if the cards then fail.
    """
    local_plan.need_root()
    prompts.need_terminal_or_consent(dry_run or yes)
    host = Host()
    machine = _Machine(host)
    found = machine.survey
    row = {"node": machine.name, "changes": machine.changes, "drain": machine.drain, "reboot": bool(found["reboot"])}

    def finish(state: str, reason: str = "") -> None:
        result = {**row, "state": state, "reason": reason, "notes": found["notes"]}
        emit(result, output, lambda: show(progress.line(result)))

    for note in found["notes"]:
        say(note)
    if not (machine.changes or found["unfinished"] or machine.is_paused_for_this()):
        if not dry_run:
            machine.sign_off()
        finish(plan.CURRENT)
        return
    if found["obstacle"]:
        raise FleetError(f"This machine cannot be upgraded now: {found['obstacle']}. Nothing was changed.")
    if dry_run:
        finish(plan.PENDING, found["reboot"])
        return
    if not yes:
        _ask(machine, reboot)
    os.umask(0o022)
    with prompts.on_interrupt("The machine stays paused until the same command continues it."), host_lock(host):
        routine = _OwnUpgrade(host, machine, reboot, timeout, output)
        ended = routine.run()
    if ended.state in _ENDINGS:
        raise FleetError(_ENDINGS[ended.state].format(**ended._asdict()))
    for warning in dict.fromkeys(routine.upgrade.warnings):
        say(f"Warning: {warning}")
    finish(plan.UPGRADED if ended.state == maintenance.DONE else plan.ROLLED_BACK, ended.reason)
    if ended.state != maintenance.DONE:
        raise FleetError("The upgrade failed, and the machine is back at its earlier versions. Tell its operator.")


def _ask(machine: _Machine, reboot: bool) -> None:
    say(f"The plan: {progress.describe(machine.changes) or 'finish the earlier upgrade'}.")
    say("The machine is paused meanwhile" + ", and the cluster's work on it is evicted" * machine.drain + ".")
    if cause := machine.survey["reboot"]:
        then = "will then reboot" if reboot else "then needs a reboot, until which no program can start on its cards"
        say(f"Since {cause}, it {then}.")
    prompts.confirm()
