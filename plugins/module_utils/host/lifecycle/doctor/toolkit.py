"""NVIDIA's container toolkit."""

from __future__ import annotations

from ...components.driver.toolkit import FLOOR, escape, programs
from .findings import Finding, NotNeeded, judge
from .patient import Patient


def toolkit(patient: Patient) -> Finding:
    patient.need_gpu_node()
    if not programs(patient.host):
        raise NotNeeded("No container toolkit is installed.")
    problem = escape(patient.host)
    return judge(f"It is {FLOOR} or later, and has no known escape.", [problem] if problem else [])
