"""The program that the module survey starts from the host's copy of the code. Its request comes on stdin."""

import json
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ..host.components.runtime import bundle
from ..nodes.site_roles import BUILDS_ON
from .ansible_module import Module, texts

# Results that ask a role for a further task.
_REQUESTS = ("needs_token", "needs_admin_key", "reboot_required", "reboot")
# Results without which a role would wait.
_STATES = ("settled", "deployed")


class _Ended(BaseException):
    """Stands for the exit with which a module ends."""


class _Trial(Module):
    """A module in check mode, whose options and result stay in this process."""

    surveying = check_mode = True
    _diff = False

    def __init__(self, name: str, spec: Mapping[str, Any], options: Mapping[str, Any], confirming: bool) -> None:
        checked = ArgumentSpecValidator(spec).validate(options)
        self._name, self.confirming = name, confirming
        self.params, self.is_valid = checked.validated_parameters, not checked.error_messages
        self.no_log_values = set(texts([self.params.get(name) for name in spec if spec[name].get("no_log")]))
        self.warnings: list[str] = []
        self.result: dict[str, Any] = {}

    def exit_json(self, **result: Any) -> None:
        self.result = self._hidden(result)
        raise _Ended

    def fail_json(self, msg: str, **result: Any) -> None:
        self.exit_json(failed=True, msg=msg)

    def warn(self, warning: str, **more: Any) -> None:
        self.warnings.append(self._hidden(warning))


def survey(roles: Mapping[str, Mapping[str, Any]], check_mode: bool) -> dict[str, Any]:
    """A role that builds on one with work is not planned, since the machine is about to change under it."""
    answer: dict[str, Any] = {"work": {}, "found": {}, "warnings": []}
    running: set[str] = set()
    for role, modules in roles.items():
        if running.intersection(BUILDS_ON.get(role, ())):
            running.add(role)
            continue
        for name, options in modules.items():
            result, warnings = _plan(name, options, check_mode)
            if reasons := _reasons(result):
                answer["work"][role] = reasons
                running.add(role)
                break
            answer["found"][name] = result
            answer["warnings"] += warnings
    return answer


def _plan(name: str, options: Mapping[str, Any], check_mode: bool) -> tuple[dict[str, Any], list[str]]:
    try:
        module = import_module(f"...modules.{name}", __package__)
        trial = _Trial(name, module.OPTIONS, options, confirming=not check_mode)
        if not trial.is_valid:
            return {"failed": True, "msg": f"{name} refuses its options."}, []
        module.run(trial)
    except _Ended:
        return trial.result, trial.warnings
    except Exception as error:
        # Its text may quote a secret. The role meets the same fault, and tells it.
        return {"failed": True, "msg": f"{name} ended with {type(error).__name__}."}, []
    return {"failed": True, "msg": f"{name} gave no result."}, []


def _reasons(result: Mapping[str, Any]) -> list[str]:
    if result.get("failed"):
        return [result["msg"]]
    if result["changed"]:
        return result.get("changes") or ["changed"]
    return [key for key in _REQUESTS if result.get(key)] + [
        f"not {key}" for key in _STATES if not result.get(key, True)
    ]


def main() -> None:
    request = json.load(sys.stdin)
    code = Path(__file__).parents[len(__package__.split("."))]
    if bundle.digest(bundle.read_tree(code)) == request["digest"]:
        print(json.dumps(survey(dict(request["roles"]), request["check_mode"])))


if __name__ == "__main__":
    main()
