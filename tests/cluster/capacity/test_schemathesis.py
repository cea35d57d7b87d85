"""No request that the REST API's own description suggests, valid or not, ends in a server error."""

import os
import re
from collections import defaultdict

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from lab.made_up import GPU, create, node, pod
from lab.plane_hub import PlaneHub

EXAMPLES = int(os.environ.get("GPUFLEET_FUZZ_EXAMPLES", "6"))
# Generated names match nothing, and would leave each route at its 404.
KNOWN = {"nodes": "gpu-1", "registrations": "gpu-1", "users": "olga", "reservations": "first", "pools": "team"}


@pytest.fixture(scope="module")
def hub(plane, rest):
    create(rest, node("gpu-1", {GPU: 2}, cards=[{}, {}]), pod("job", "gpu-1", {GPU: 1}))
    with PlaneHub(plane) as started:
        started.add_user("olga", "owner")
        started.register("gpu-1", owner="olga")
        yield started


def test_no_request_gets_a_500(hub):
    schema = schemathesis.openapi.from_dict(hub.get("/api/v1/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    operations = [each for each in operations if each.path.startswith("/api/")]
    statuses, failures = defaultdict(set), []
    token = hub.post("/api/v1/tokens", {"owner": "olga"}).json()["token"]

    def send(case, known):
        if known and "name" in (case.path_parameters or {}):
            area = re.search(r"([a-z]+)/(\{cluster\}/)?\{name\}", case.path)[1]
            case.path_parameters |= {"name": KNOWN.get(area, "gpu-1")} | (
                {"cluster": "main"} if "{cluster}" in case.path else {}
            )
        # These two take a registration token.
        key = token if case.method == "POST" and "/registrations" in case.path else hub.admin_key
        case.headers = {**(case.headers or {}), "Authorization": f"Bearer {key}"}
        answer = case.call(base_url=f"https://{hub.address}", verify=str(hub.authority), timeout=180)
        statuses[case.operation.label].add(answer.status_code)
        if answer.status_code >= 500:
            sent = (case.path_parameters, case.query, case.body)
            failures.append(f"{case.operation.label}: {answer.status_code} for {sent!a:.500}")

    # What deletes comes last, so that the rest finds its objects.
    for operation in sorted(operations, key=lambda each: (each.method.upper() == "DELETE", -len(each.path))):
        inputs = [*operation.path_parameters, *operation.query, *operation.body]
        modes = [GenerationMode.POSITIVE, *[GenerationMode.NEGATIVE] * bool(operation.body)]
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes])
        seeded = settings(
            max_examples=EXAMPLES if inputs else 1,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        seeded(given(case=cases, known=st.sampled_from([True, True, False]))(lambda case, known: send(case, known)))()
    assert not failures, "\n".join([*failures, hub.log()[-6000:]])
    assert len(statuses) == len(operations) > 40
    assert sum(min(seen) < 300 for seen in statuses.values()) > len(operations) / 2, statuses
