"""What may be asked of the worker. A request is checked as it is stored, and by the worker again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..host.names import derive
from ..values import BadSetting, as_text
from . import reprovision
from .rest import Api

NODE, POOL = "node", "pool"
REPROVISION, CONFIGURE, POOL_SET, POOL_DELETE = "reprovision", "configure", "pool-set", "pool-delete"
Parameters = dict[str, Any]


class Kind(NamedTuple):
    scope: str
    defaults: Parameters
    check: Callable[[Api, str, Parameters], Parameters]

    def subject(self, given: object) -> str:
        name = as_text(given, f"The {self.scope}'s name").lower()
        if not name or name != derive(name):
            raise BadSetting(f"The {self.scope}'s name", f"{name[:80]!r} is not valid", "Check its spelling.")
        return name

    def checked(self, api: Api, subject: str, given: Mapping[str, Any]) -> Parameters:
        for name in given.keys() - self.defaults.keys():
            raise BadSetting(repr(name[:80]), "is no parameter of this operation", f"Use {', '.join(self.defaults)}.")
        chosen = {name: value for name, value in given.items() if value is not None}
        return self.check(api, subject, {**self.defaults, **chosen})


KINDS = {
    REPROVISION: Kind(NODE, {"timeout": 300, "allow_reboot": False, "stop_vms": False}, reprovision.check),
}


def kind_of(name: str) -> Kind:
    if name not in KINDS:
        raise BadSetting("The operation", f"is {name!r}, which this release does not know", f"Use {', '.join(KINDS)}.")
    return KINDS[name]
