from pathlib import Path

import pytest
import yaml

from lab import hosts, inventory, paths, state
from lab.system import LabError


def described(planned):
    return [(host.name, host.shape, host.address) for host in planned]


def test_known_names_have_fixed_addresses_and_others_take_the_lowest_free(tmp_path):
    hosts.Host(tmp_path, "old", "server", 22).save()
    planned = hosts.plan(tmp_path, ["ws", "x=a100", "old", "y=server", "x"], hosts.load(tmp_path))
    assert described(planned) == [
        ("ws", "workstation", "10.77.0.12"),
        ("x", "a100", "10.77.0.21"),
        ("old", "server", "10.77.0.22"),
        ("y", "server", "10.77.0.23"),
    ]


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        (["../x=server"], "cannot name a host"),
        (["Big=server"], "cannot name a host"),
        (["=server"], "cannot name a host"),
        (["x"], "needs a shape"),
        (["x="], "no shape ''"),
        (["x=toaster"], "no shape 'toaster'.*workstation"),
        (["x=server", "x=a100"], "already has the shape server"),
    ],
)
def test_bad_requests_are_refused(tmp_path, requests, message):
    with pytest.raises(LabError, match=message):
        hosts.plan(tmp_path, requests, {})


def test_the_example_inventory_matches_the_default_hosts(tmp_path):
    generated = yaml.safe_load(inventory.generate(tmp_path, hosts.plan(tmp_path, hosts.DEFAULT, {})).read_text())
    variables = generated.pop("all")["vars"]
    assert generated == yaml.safe_load((paths.CHECKOUT / "inventories/lab/hosts.yml").read_text())
    assert variables["ansible_ssh_args"] == f"-F {tmp_path}/ssh_config"
    assert variables.keys() == yaml.safe_load(inventory.VARIABLES.read_text()).keys()


def test_a_folder_with_other_files_is_never_claimed(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "LONGEST_PATH", 1000)
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(LabError, match="not a lab's folder"):
        state.claim(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("name", ["a b", "a,b", "a:b", "x" * 70])
def test_a_path_that_mount_or_ssh_would_misread_is_refused(name):
    with pytest.raises(LabError, match="GPUFLEET_LAB_DIR"):
        state.check(Path("/nonexistent", name))
