import subprocess

import pytest

from lab.standins import k3s


@pytest.fixture(autouse=True)
def no_real_binary(monkeypatch):
    monkeypatch.delenv(k3s.REAL_BINARY_VARIABLE, raising=False)


def test_every_release_passes_its_own_sums(tmp_path):
    k3s.publish(tmp_path)
    for version in k3s.VERSIONS:
        command = ["sha256sum", "--check", "sha256sum-amd64.txt", "sha256sum-arm64.txt"]
        checked = subprocess.run(command, cwd=tmp_path / "k3s" / version, capture_output=True, text=True, check=True)
        assert [line.split(":")[0] for line in checked.stdout.splitlines()] == ["k3s", "k3s-arm64"]
        assert f'main("{version}"' in (tmp_path / "k3s" / version / "k3s").read_text()


def test_a_named_binary_takes_the_place_of_all_stand_ins(tmp_path, monkeypatch):
    k3s.publish(tmp_path)
    binary = tmp_path / "synthetic"
    binary.write_text("#!/bin/sh\necho 'k3s version v1.40.1+k3s2 (00000000)'\n")
    binary.chmod(0o755)
    monkeypatch.setenv(k3s.REAL_BINARY_VARIABLE, str(binary))
    k3s.publish(tmp_path)
    (release,) = (tmp_path / "k3s").iterdir()
    assert release.name == "v1.40.1+k3s2"
    assert [path.read_bytes() for path in release.glob("k3s*")] == [binary.read_bytes()]


def test_a_missing_binary_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv(k3s.REAL_BINARY_VARIABLE, str(tmp_path / "absent"))
    with pytest.raises(RuntimeError, match="GPUFLEET_LAB_K3S must name"):
        k3s.publish(tmp_path)
