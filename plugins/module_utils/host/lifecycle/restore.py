"""Bringing a machine back to the settings in its own manifest. They never leave it, since it is only half trusted."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from ...base.errors import FleetError
from ..components.driver.provision import provision
from ..components.driver.survey import ROLE as DRIVER
from ..components.guardian import install
from ..components.k3s.install import plan_k3s
from ..components.k3s.joining import must_join
from ..components.protection.install import plan_protection
from ..components.protection.settings import ROLE as PROTECTION
from ..components.runtime.install import plan_runtime
from ..components.runtime.settings import PYTHON_MIRROR
from ..components.vfio.layout import resting
from ..engine.k3s_layout import SECRET_CONFIG, UNITS
from ..engine.plan import Plan

# As the fleet's inventory plugin has it: the hub can write a registration, so none says where software comes from.
DRIVER_CHOICES = ("branch", "flavor", "source")
_K3S_SECONDS, _GUARDIAN_SECONDS = 300, 120
_RECORD_AGAIN = "Run the site playbook on it once, or have its owner run `sudo gpufleet node install` again."

Options = Mapping[str, Any]


def plan_part(plan: Plan, options: Options) -> None:
    """A role that has left no record here is passed over."""
    plan.result["reboot_required"] = False
    part, recorded = options["part"], plan.manifest.section("settings")
    _check(plan, options)
    if part == "runtime":
        plan_runtime(plan, recorded.get(part) or {"python_mirror": PYTHON_MIRROR}, options["bundle"])
    elif part in _ROLES and part in recorded:
        _ROLES[part](plan, recorded[part], options)


def _check(plan: Plan, options: Options) -> None:
    k3s, name = plan.manifest.section("settings").get("k3s", {}), options["node_name"]
    if k3s.get("node_name") != name:
        raise FleetError(f"This machine has no record of having joined as {name}. {_RECORD_AGAIN}")
    if "options" not in k3s:
        raise FleetError(f"{name} was installed by a release that did not record all its settings. {_RECORD_AGAIN}")
    secret_config(plan)
    if not k3s["options"]["first"] and must_join(plan.host, name, k3s["role"], options["cluster"]):
        raise FleetError(f"{name} has lost its k3s credentials, and joining takes a token. Install it again.")


def _driver(plan: Plan, record: Options, options: Options) -> None:
    pending = {name: options["variables"].get(f"{DRIVER}_{name}") for name in DRIVER_CHOICES}
    lent = PROTECTION in plan.manifest.section("settings")
    consent = {
        "allow_reboot": options["allow_reboot"] and not lent,
        "controller_boot_id": options["controller_boot_id"],
    }
    provision(plan, {**record, **{name: value for name, value in pending.items() if value is not None}, **consent})


def _protection(plan: Plan, record: Options, options: Options) -> None:
    plan_protection(plan, {})


def _k3s(plan: Plan, record: Options, options: Options) -> None:
    settings = {**record["options"], "secrets": {"config": secret_config(plan)}, "timeout": _K3S_SECONDS}
    # systemd calls a hung k3s active. A server is spared, since its restart costs everyone the API.
    if record["role"] == "agent" or not options["ready"]:
        unit = UNITS[record["role"]]
        plan.add(f"have {unit} start afresh", lambda: None, [unit])
    plan_k3s(plan, settings, {} if settings["first"] else options["cluster"], None)


def _guardian(plan: Plan, record: Options, options: Options) -> None:
    if not resting(plan.host):
        plan.add(f"have {install.UNIT} start afresh", lambda: None, [install.UNIT])
    settings = {name: value for name, value in record.items() if name != "version"}
    install.build(plan, {**settings, "timeout": _GUARDIAN_SECONDS})


def secret_config(plan: Plan) -> dict[str, Any]:
    """The manifest holds no secret, so their only copy is the file that k3s reads."""
    if SECRET_CONFIG not in plan.manifest.section("paths"):
        return {}
    lines = [line.partition(": ") for line in (plan.host.read(SECRET_CONFIG) or "").splitlines() if line[:1] != "#"]
    try:
        if lines:
            return {key: json.loads(value) for key, _, value in lines}
    except ValueError:
        pass
    raise FleetError(f"{SECRET_CONFIG} is missing or damaged, and its secrets are on no record. {_RECORD_AGAIN}")


_ROLES: dict[str, Callable[[Plan, Options, Options], None]] = {
    DRIVER: _driver,
    PROTECTION: _protection,
    "k3s": _k3s,
    install.ROLE: _guardian,
}
PARTS = ("check", "runtime", *_ROLES)
