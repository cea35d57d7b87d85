"""Our VMs against KubeVirt's own description of its API, with no field allowed that it does not list."""

import json

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke.probes import virtual_machine
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke.targets import Target
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import objects
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Vm
from jsonschema import Draft4Validator

from tests.paths import ROOT
from tests.unit.cluster.vms.conftest import KEY

EXAMPLE = ROOT / "examples/gpu-vm.yaml"


@pytest.fixture(scope="module")
def problems(upstream):
    definitions = json.loads((upstream / "kubevirt-swagger.json").read_text())["definitions"]
    for schema in definitions.values():
        if schema.get("type") == "object":
            schema.setdefault("additionalProperties", False)

    def find(text):
        found = yaml.safe_load(text)
        validator = Draft4Validator({"$ref": f"#/definitions/v1.{found['kind']}", "definitions": definitions})
        return [error.message for error in validator.iter_errors(found)]

    return find


def test_the_example_vm_is_valid(problems):
    assert problems(EXAMPLE.read_text()) == []


def test_the_vm_of_the_smoke_test_is_valid(problems):
    target = Target("gpu-1", resource="vm.gpufleet.io/10de-2684")
    assert problems(json.dumps(virtual_machine("probe", target, "example.invalid/disk", 60))) == []


@pytest.mark.parametrize("gpu", [0, 2])
def test_a_rented_vm_is_valid(problems, gpu):
    spec = {"user": "sam", "secret": "s", "options": {"gpu": gpu, "ssh_keys": KEY}}
    stored = Vm.wanted("team", "box", spec)
    stored["metadata"]["uid"] = "5f0c1d2e-3a4b-4c5d-8e6f-708192a3b4c5"
    assert problems(json.dumps(objects.machine(Vm(stored), "gpu-1", "vm.gpufleet.io/10de-2684"))) == []


def test_the_example_vm_can_map_a_large_card():
    spec = yaml.safe_load(EXAMPLE.read_text())["spec"]["template"]["spec"]
    assert spec["domain"]["cpu"]["model"] == "host-passthrough"


@pytest.mark.parametrize(("right", "wrong"), [("deviceName:", "devicename:"), ("cores: 4", "cores: four")])
def test_a_slip_in_it_would_be_caught(problems, right, wrong):
    assert problems(EXAMPLE.read_text().replace(right, wrong))
