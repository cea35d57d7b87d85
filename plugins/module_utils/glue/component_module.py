"""For the module of a component. Ansible packs all that a module imports, and the registry brings every component."""

from typing import Any

from ..host.components import registry
from .ansible_module import Module
from .host_module import converge


def install(module: Module, name: str, **more: Any) -> None:
    """Converge the component of that name. It gets the module's options, and `more`."""
    converge(module, lambda plan: registry.plan_install(plan, name, {**module.params, **more}))
