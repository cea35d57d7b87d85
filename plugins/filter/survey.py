"""The filter of the site playbook. It is documented in the YAML file of its name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..module_utils.base.values import as_count
from ..plugin_utils.survey import roles_to_run


def survey_roles(
    surveys: Mapping[str, Any], servers: Sequence[str], max_clock_skew: object, sharing: Mapping[str, Any]
) -> dict[str, list[str]]:
    return roles_to_run(surveys, servers, as_count(max_clock_skew, "preflight_max_clock_skew", 1, 10**6), sharing)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"survey_roles": survey_roles}
