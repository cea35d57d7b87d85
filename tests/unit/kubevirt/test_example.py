"""The example VM against KubeVirt's own description of its API, with no field allowed that it does not list."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft4Validator

EXAMPLE = Path(__file__).parents[3] / "examples/gpu-vm.yaml"


@pytest.fixture(scope="module")
def problems(upstream):
    definitions = json.loads((upstream / "kubevirt-swagger.json").read_text())["definitions"]
    for schema in definitions.values():
        if schema.get("type") == "object":
            schema.setdefault("additionalProperties", False)
    validator = Draft4Validator({"$ref": "#/definitions/v1.VirtualMachine", "definitions": definitions})
    return lambda text: [error.message for error in validator.iter_errors(yaml.safe_load(text))]


def test_the_example_vm_is_valid(problems):
    assert problems(EXAMPLE.read_text()) == []


@pytest.mark.parametrize(("right", "wrong"), [("deviceName:", "devicename:"), ("cores: 4", "cores: four")])
def test_a_slip_in_it_would_be_caught(problems, right, wrong):
    assert problems(EXAMPLE.read_text().replace(right, wrong))
