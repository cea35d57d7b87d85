"""Usage."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage import days, report
from ansible_collections.gpufleet.core.plugins.module_utils.service import usage

from lab import made_up

from .parity import case


@case(usage.read)
def a_days_usage_is_summed(session, hub, name):
    made_up.usage(hub.store.api, "2020-01-31", {("bob", name, "ws", "T4", days.Lender("ann")): 1.5})
    found = usage.read(session, "2020-01", "2020-01", ",".join(report.COLUMNS), pool=name)
    assert (found["lent_hours"], found["rows"][0]["owner"]) == (1.5, "ann")
    with pytest.raises(FleetError, match="Write it as"):
        usage.read(session, "last week")
    for column in report.FILTERS:
        with pytest.raises(FleetError, match=f"no {column} of that name"):
            usage.read(session, "2020-01", "2020-01", **{column: "mistyped"})
    hub.store.api.delete(days.PATH, "2020-01-31")
