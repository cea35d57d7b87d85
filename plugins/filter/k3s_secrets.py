DOCUMENTATION = r"""
name: k3s_secrets
short_description: Split the keys that hold secrets from a k3s configuration
description: Secrets must travel in a C(no_log) option of their own, and the other keys stay visible in a diff.
author: The gpufleet authors
positional: secret
options:
  _input:
    description: Keys of k3s' C(config.yaml).
    type: dict
    required: true
  secret:
    description: Whether to keep the keys that hold secrets, or the others.
    type: bool
    required: true
"""

EXAMPLES = r"""
visible: "{{ k3s_config | gpufleet.core.k3s_secrets(false) }}"
"""

RETURN = r"""
_value:
  description: The chosen keys.
  type: dict
"""

from collections.abc import Callable, Mapping

from ..module_utils.host.components.k3s.settings import is_secret


def k3s_secrets(config: object, secret: bool) -> object:
    if isinstance(config, Mapping):
        return {key: value for key, value in config.items() if is_secret(key) == secret}
    # The module refuses this, and has no need to see what may be a secret.
    return {} if secret or config is None else "not a mapping"


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"k3s_secrets": k3s_secrets}
