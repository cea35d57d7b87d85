import pytest
import yaml

import gpufleet
from tests.paths import ROOT


@pytest.mark.parametrize("field", ["namespace", "name", "version"])
def test_galaxy_yml_names_this_release(field):
    expected = {"namespace": "gpufleet", "name": "core", "version": gpufleet.__version__}
    assert yaml.safe_load((ROOT / "galaxy.yml").read_text())[field] == expected[field]
