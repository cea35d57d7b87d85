"""Runs the checks, each within a deadline. One that breaks or hangs does not keep the others from running."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ....base.errors import FleetError, Problem
from . import cluster, gpus, system, toolkit
from .findings import FAILED, NOT_NEEDED, UNKNOWN, CannotCheck, Finding, NotNeeded, within
from .patient import Patient

Check = Callable[[Patient], Finding]
# From the bottom up, so that the first failure is the likeliest cause of the others.
CHECKS: tuple[Check, ...] = (
    *(system.install, system.disk, gpus.cards, gpus.driver, gpus.nvml, toolkit.toolkit, gpus.vfio),
    *(system.k3s, system.certificates, cluster.node, system.clock, system.services, system.hub, system.tunnel),
    *(gpus.guardian, gpus.cdi, cluster.advertised, cluster.holds, cluster.pods),
)
# A check may wait for several answers, one after the other.
WAITS = 4


def examine(patient: Patient) -> dict[str, Any]:
    """The report of `gpufleet node doctor`. It is `ok` only if every check could run, and none failed."""
    checks = []
    for check in CHECKS:
        finding = run(check, patient)
        problems = [asdict(problem) for problem in finding.problems]
        checks.append(
            {"name": check.__name__, "status": finding.status, "summary": finding.summary, "problems": problems}
        )
    return {"ok": not any(check["status"] in (FAILED, UNKNOWN) for check in checks), "checks": checks}


def run(check: Check, patient: Patient) -> Finding:
    try:
        return within(WAITS * patient.seconds, lambda: check(patient))
    except NotNeeded as reason:
        return Finding(NOT_NEEDED, str(reason))
    except CannotCheck as obstacle:
        problem = obstacle.problem
    except (FleetError, OSError) as error:
        problem = Problem("cannot_check", str(error), "Mend that, and run this again.")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        message = f"A file or an answer is not as this release writes it ({type(error).__name__})."
        problem = Problem("cannot_check", message, "Use the gpufleet that was installed on this machine.")
    return Finding(UNKNOWN, problem.message, (problem,))
