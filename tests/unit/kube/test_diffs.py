import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.kube.diffs import of_object


def made(kind, **fields):
    return {"kind": kind, "metadata": {"name": "a", "namespace": "n", **fields.pop("metadata", {})}, **fields}


def chart(values):
    return made("HelmChart", spec={"valuesContent": json.dumps(values)})


def test_only_what_differs_is_shown_and_not_what_kubernetes_writes():
    before = made("ConfigMap", data={"same": "1", "old": "2", "json": '{"a": 1, "b": 1}'}, status={"a": 1})
    after = made("ConfigMap", data={"same": "1", "json": '{"a": 1, "b": 2}'}, metadata={"resourceVersion": "2"})
    (diff,) = of_object(before, after)
    assert diff["after_header"] == "ConfigMap n/a"
    assert json.loads(diff["before"]) == {"data": {"old": "2", "json": {"b": 1}}}
    assert json.loads(diff["after"]) == {"data": {"json": {"b": 2}}}
    assert of_object(before, {**before, "status": {}}) == of_object(None, None) == []


@pytest.mark.parametrize(
    "holding",
    [
        lambda text: made("Secret", data={"name": text}),
        lambda text: made("Secret", stringData={"config": json.dumps({text: 1})}),
        lambda text: made("User", spec={"keys": {"1": {"hash": text}}}),
        lambda text: chart({"licensing": {"apiKey": text}}),
        lambda text: chart({"env": [{"name": "NGC_PASSWORD", "value": text}]}),
        lambda text: chart({"env": [{"name": "HTTPS_PROXY", "value": f"http://me:{text}@proxy.example"}]}),
    ],
)
def test_a_secret_shows_only_that_it_changes(holding):
    old, new = holding("hunter1"), holding("hunter2")
    for pair in ((None, new), (old, new), (old, None)):
        (diff,) = of_object(*pair)
        assert diff["before"] != diff["after"] and "hunter" not in str(diff)
