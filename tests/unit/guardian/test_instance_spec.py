"""MIG instances in the guardian's CDI spec. nvidia-ctk's output is hand-made."""

import json
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import RUN_DIR

from gpufleet.guardian.hardware import cdi_spec
from gpufleet.guardian.hardware.cdi_spec import Entry

INSTANCE = Entry("MIG-a", "0000:07:00.0", 0, (11, 0))
CARD, WHOLE, COMPUTE, OTHER = "/dev/nvidia0", *(f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in (102, 103, 112))


def made(host, given, shared=(), all_answer=True):
    def edits(paths):
        return {"deviceNodes": [{"path": path} for path in paths]}

    def generate(argv):
        devices = [{"name": INSTANCE.uuid, "containerEdits": edits(given)}]
        spec = {"cdiVersion": "0.5.0", "kind": cdi_spec.KIND, "containerEdits": edits(["/dev/nvidiactl", *shared])}
        Path(argv[argv.index("--output") + 1]).write_text(json.dumps({**spec, "devices": devices}))

    for path in ("/dev/nvidiactl", CARD, WHOLE, COMPUTE, OTHER, f"{RUN_DIR}/status.json"):
        host.put(path)
    host.put(cdi_spec.CAPABILITY_MINORS, "config 1\ngpu0/gi11/access 102\ngpu0/gi11/ci0/access 103\n")
    host.on("nvidia-ctk cdi generate", generate)
    return cdi_spec.make(host, "550.163.01", [INSTANCE], all_answer)


@pytest.mark.parametrize(("given", "all_answer"), [([CARD, WHOLE, COMPUTE], True), ([], False)])
def test_an_instance_has_its_card_and_its_own_two_capabilities(host, given, all_answer):
    (device,) = made(host, given, all_answer=all_answer).spec["devices"]
    assert [node["path"] for node in device["containerEdits"]["deviceNodes"]] == [CARD, WHOLE, COMPUTE]


@pytest.mark.parametrize(
    ("given", "shared"),
    [([CARD], []), ([CARD, WHOLE, OTHER], []), ([CARD, WHOLE, COMPUTE, OTHER], []), ([CARD, WHOLE, COMPUTE], [OTHER])],
)
def test_an_instance_is_not_offered_with_other_capabilities(host, given, shared):
    assert made(host, given, shared).spec is None
