"""Ansible's module class, with secrets kept out of results and the host's log."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

MASK = "********"
_LOGIN = re.compile(r"://([^/\s]+)@")


class Module(AnsibleModule):
    """Hides `no_log` options, and the login in any option's address.

    From ansible-core 2.22 on, Ansible leaves the first to the controller, which may be older, and no longer does the
    second.
    """

    params: Any = None  # Ansible can fail before it has read them.
    surveying = False
    """Whether it runs within a survey, which is always in check mode."""
    confirming = False
    """Whether that survey belongs to a real run, so that an empty plan must pass its checks of readiness."""

    def __init__(self, argument_spec: Mapping[str, Any], **rules: Any) -> None:
        super().__init__(argument_spec, **{"supports_check_mode": True, **rules})

    def exit_json(self, **result: Any) -> None:
        super().exit_json(**self._hidden({"invocation": {"module_args": self.params}, **result}))

    def fail_json(self, msg: str, **result: Any) -> None:
        super().fail_json(**self._hidden({"invocation": {"module_args": self.params}, "msg": msg, **result}))

    def warn(self, warning: str, **more: Any) -> None:
        super().warn(self._hidden(warning), **more)

    def log(self, msg: str, log_args: Any = None) -> None:
        super().log(*self._hidden([msg, log_args]))

    def _hidden(self, value: Any) -> Any:
        logins = (login for text in texts(self.params) for login in _LOGIN.findall(text))
        return _without(value, sorted(filter(None, {*self.no_log_values, *logins}), key=len, reverse=True))


def texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from texts(each)


def _without(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _without(each, secrets) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without(each, secrets) for each in value]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, MASK)
    return value
