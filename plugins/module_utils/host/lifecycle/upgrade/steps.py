"""Takes one machine to other versions, and back. The caller has held the node, and holds the machine's lock.

Every step looks before it acts, so a call that was killed, or that ended for a reboot, is finished by the same call.
"""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ....base.errors import FleetError
from ....base.k3s_version import parse_version
from ....nodes.maintenance import Declined
from ....nodes.releases import DRIVER, K3S
from ...components import registry
from ...components.driver import change, install, toolkit
from ...components.driver.change import Driver
from ...components.driver.provision import provision
from ...components.driver.reboot import BOOT_ID
from ...components.driver.survey import ROLE as DRIVER_ROLE
from ...components.driver.survey import Survey
from ...components.guardian import mig_shapes
from ...components.k3s.install import plan_k3s, secret_config
from ...components.runtime import bundle
from ...components.runtime.install import plan_runtime
from ...components.vfio import services
from ...engine.k3s_layout import BINARY, UNITS
from ...engine.manifest import UPGRADING, Manifest
from ...engine.packages import package_manager
from ...engine.plan import Plan
from ...engine.system import Host
from ...hardware.pci import find_gpus
from . import cards, old_toolkit, record, survey
from .record import KEPT, KEPT_CODE, KEPT_K3S

Options = Mapping[str, Any]
# Of k3s' settings, those that name a release and where it comes from. The rest stay as recorded.
_K3S_SOURCE = ("version", "mirror", "sha256")
_RECORDS = ("runtime", DRIVER_ROLE, "k3s")


class Upgrade:
    """`forward` and `back` return why the machine must reboot before they are called again, or nothing."""

    def __init__(self, host: Host, timeout: int, announce: Callable[[str], object] = lambda _: None) -> None:
        self.host, self._timeout, self._announce = host, timeout, announce
        self.changes: list[str] = []
        self.warnings: list[str] = []
        registry.import_all()

    @property
    def started(self) -> dict[str, Any]:
        return record.unfinished(Manifest(self.host))

    def forward(self, target: Options, settings: Options, code: str, may_reboot: bool) -> str:
        """`target` has the versions, `settings` the roles' options, and `code` is gpufleet's bundle, if it changes."""
        fresh = self._begin()
        self._run(DRIVER_ROLE, lambda plan: old_toolkit.plan_replacement(plan, settings.get(DRIVER) or {}))
        if target.get(DRIVER):
            wanted = Driver.from_options(target[DRIVER])
            try:
                if cause := self._move_driver(wanted, settings[DRIVER], may_reboot):
                    return cause
            except Declined as error:
                if not fresh:
                    raise FleetError(str(error)) from None
                self._start_services()
                self.keep()
                raise
        if code:
            self.install_code(settings["runtime"], code)
        if target.get(K3S):
            self._move_k3s(target[K3S], {key: settings[K3S][key] for key in _K3S_SOURCE if key in settings[K3S]})
        self._settle()
        return ""

    def back(self, reason: str, may_reboot: bool) -> str:
        if not self.started:
            raise FleetError("No earlier version is on record.")
        self._note(going_back=reason)
        try:
            if cause := self._undo(may_reboot):
                return cause
        except (FleetError, OSError) as error:
            self._note(failed=True, going_back="")
            raise FleetError(str(error)) from None
        try:
            self._settle()
        finally:
            self.keep()
        return ""

    def keep(self) -> None:
        """Forget the earlier versions."""
        manifest = Manifest(self.host)
        manifest.drop("pending", UPGRADING)
        shutil.rmtree(self.host.path(KEPT), ignore_errors=True)
        manifest.drop("paths", KEPT)

    def install_code(self, options: Options, code: str) -> None:
        self._begin()
        if record.release_of(bundle.unpack(code)) != record.release_of(present := record.installed_code(self.host)):
            self._save(KEPT_CODE, bundle.pack(present).encode())
        self._run("runtime", lambda plan: plan_runtime(plan, options, code))

    def _begin(self) -> bool:
        """Says whether this is the first attempt."""
        manifest = Manifest(self.host)
        if started := self.started:
            # A card that has been taken out since a failure is not waited for.
            there = {gpu.address for gpu in find_gpus(self.host)} if started.get("failed") else set(started["cards"])
            self._note(failed=False, going_back="", cards=[card for card in started["cards"] if card in there])
            return False
        shutil.rmtree(self.host.path(KEPT), ignore_errors=True)
        recorded = manifest.section("settings")
        self._note(
            versions=survey.versions(self.host, manifest),
            settings={role: recorded[role] for role in _RECORDS if role in recorded},
            k3s_binary=manifest.section("inputs").get(BINARY, ""),
            cards=cards.working(self.host),
            modules=change.loaded_modules(self.host),
            services=services.wanted(self.host),
        )
        return True

    def _undo(self, may_reboot: bool) -> str:
        started, now = self.started, survey.versions(self.host, Manifest(self.host))
        before, recorded = started["versions"], started["settings"]
        old, new = parse_version(before[K3S]), parse_version(now[K3S])
        binary = self.host.read_bytes(KEPT_K3S)
        swapped = binary is not None and binary != self.host.read_bytes(BINARY)
        if swapped and old and new and recorded["k3s"]["role"] == "server" and old.minor != new.minor:
            fix = "Mend the cause and run again, or restore the snapshot."
            raise FleetError(f"A server cannot go back to an earlier minor version, from {new} to {old}. {fix}")
        if started.get(DRIVER):
            earlier = Driver.from_options(started[DRIVER])
            if cause := self._move_driver(earlier, recorded[DRIVER_ROLE], may_reboot):
                return cause
        if code := self.host.read(KEPT_CODE):
            self._run("runtime", lambda plan: plan_runtime(plan, recorded["runtime"], code))
        if binary is not None:

            def put_back(plan: Plan) -> None:
                if swapped:
                    unit = UNITS[recorded["k3s"]["role"]]
                    plan.add(f"put k3s {old} back as {BINARY}", lambda: plan.put(BINARY, binary, 0o755), [unit])
                plan.verify(lambda: plan.manifest.set("inputs", BINARY, started["k3s_binary"]))

            self._run("k3s", put_back)
            self._converge_k3s(before[K3S], recorded["k3s"]["options"])
        return ""

    def _move_driver(self, wanted: Driver, options: Options, may_reboot: bool) -> str:
        host, exact = self.host, {**options, **wanted.options()}

        def look() -> Survey:
            return Survey(host, Manifest(host), package_manager(host), exact)

        present = change.on_record(look())
        if present is None:
            raise FleetError("gpufleet did not install this machine's driver, and does not replace it.")
        if not self.started.get(DRIVER):
            self._note(driver=present.options())
        replace = not wanted.is_met_by(present)
        if replace and (why := change.obstacle(look(), present)):
            raise FleetError(f"Driver {present} cannot be replaced: {why}.")
        if replace:
            self._run(DRIVER_ROLE, lambda plan: change.plan_sources(plan, look(), wanted))
        stuck = ""
        # `loaded_boot` names the boot in which a module is loaded whose packages are gone.
        if replace or self.started.get("loaded_boot") == host.read(BOOT_ID):
            mig_shapes.note(host)
            self._tell("unload the driver")
            stuck = change.unload(host)
            if stuck and not may_reboot:
                raise Declined(f"It needs a reboot, which is not allowed: {stuck}.")
            self._note(loaded_boot=host.read(BOOT_ID) if stuck else "")
        if replace:
            self._run(DRIVER_ROLE, lambda plan: change.plan_removal(plan, look(), wanted))
            self._run(DRIVER_ROLE, lambda plan: install.plan_driver(plan, look(), wanted.offer))
        if stuck:
            return stuck
        self._run(DRIVER_ROLE, lambda plan: change.plan_withdrawal(plan, wanted))
        consent = {"allow_reboot": may_reboot, "controller_boot_id": ""}
        if self._run(DRIVER_ROLE, lambda plan: provision(plan, {**options, **consent})).result["reboot_required"]:
            return "the driver is for another kernel than the running one"
        loaded = look().loaded
        if not (loaded and f"{loaded.version}.".startswith(f"{wanted.version or wanted.offer.branch}.")):
            raise FleetError(f"Driver {wanted} was installed, but another is loaded. See `dkms status`.")
        return ""

    def _move_k3s(self, version: str, source: Options) -> None:
        manifest = Manifest(self.host)
        self._save(KEPT_K3S, self.host.read_bytes(BINARY) or b"")
        if not manifest.section("inputs")[BINARY].startswith(f"{version} "):
            # The role keeps the version on record, and fetches it if the binary lacks the digest beside it.
            manifest.set("inputs", BINARY, f"{version} ")
        self._converge_k3s(version, {**manifest.section("settings")["k3s"]["options"], **source})

    def _converge_k3s(self, version: str, options: Options) -> None:
        def build(plan: Plan) -> None:
            recorded = plan.manifest.section("settings")["k3s"]
            cluster = {} if options["first"] else {"url": recorded["url"], "version": version}
            given = {**options, "secrets": {"config": secret_config(plan)}, "timeout": self._timeout}
            # A run of site may have put a version on record that it did not install.
            if parse_version(given["version"]) != parse_version(version):
                given["version"] = ""
            plan_k3s(plan, given, cluster, None)
            if plan.result["needs_token"]:
                raise FleetError("This machine has lost its k3s credentials. Run the site playbook, or install again.")

        self._run("k3s", build)

    def _settle(self) -> None:
        """Have the services run the installed code, and see every card that worked before work again."""
        recorded = Manifest(self.host).section("settings")
        for component in registry.upgraded():
            self._run(component.part, partial(registry.plan_upgrade, component=component, timeout=self._timeout))
        barred = registry.Guardian.name in recorded and toolkit.escape(self.host) is not None
        self._start_services()
        if not barred:
            self.warnings += cards.await_back(self.host, self.started["cards"], self._timeout, self._announce)

    def _start_services(self) -> None:
        """Whatever ran before the driver was unloaded. The roles start only what every machine needs."""
        if not (started := self.started).get(DRIVER):
            return
        commands = [("modprobe", name) for name in reversed(started["modules"])]
        for argv in (*commands, *(("systemctl", "start", unit) for unit in started["services"])):
            if not (result := self.host.run(*argv, timeout=services.START_SECONDS)).ok:
                self.warnings.append(f"{argv[-1]} ran before the upgrade, and does not start now: {result.tail(1)}")

    def _save(self, path: str, content: bytes) -> None:
        """Only the first copy is from before the upgrade."""
        if not self.host.exists(path):
            Plan(self.host, Manifest(self.host, "runtime")).claim(KEPT)
            self.host.path(KEPT).mkdir(0o700, exist_ok=True)
            self.host.write(path, content, 0o600)

    def _note(self, **entries: object) -> None:
        Manifest(self.host).set("pending", UPGRADING, {**self.started, **entries})

    def _tell(self, summary: str) -> None:
        self.changes.append(summary)
        self._announce(summary)

    def _run(self, role: str, build: Callable[[Plan], None]) -> Plan:
        plan = Plan(self.host, Manifest(self.host, role))
        build(plan)
        plan.apply(lambda step: self._tell(step.summary))
        self.warnings += plan.warnings
        return plan
