import pytest


@pytest.mark.parametrize("name", ["taken", "taken/kept", "absent/bundle.tgz"])
def test_a_bundle_overwrites_nothing(gpufleet, tmp_path, name):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/kept").write_text("mine")
    done = gpufleet("node", "doctor", "--bundle", tmp_path / name)
    assert (done.code, done.out, (tmp_path / "taken/kept").read_text()) == (1, "", "mine")
