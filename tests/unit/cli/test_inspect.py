import json

import pytest
import yaml

from gpufleet import __version__


@pytest.fixture
def capture(host):
    """A synthetic machine with one RTX 4090."""
    card = "/sys/bus/pci/devices/0000:41:00.0"
    for name, value in {"vendor": "0x10de", "device": "0x2684", "class": "0x030000"}.items():
        host.put(f"{card}/{name}", f"{value}\n")
    host.put("/etc/hostname", "ws-07\n")
    host.put("/proc/sys/kernel/hostname", "ws-07\n")
    return host


def test_version(gpufleet):
    done = gpufleet("--version")
    assert (done.code, done.out) == (0, f"gpufleet {__version__}\n")


@pytest.mark.parametrize("arguments", [(), ("node",), ("nod",), ("node", "inspect", "-o", "xml")])
def test_wrong_usage_exits_2(gpufleet, arguments):
    done = gpufleet(*arguments)
    assert (done.code, done.out) == (2, "") and "Usage:" in done.err


def test_json_and_yaml_hold_the_same_report(gpufleet, capture):
    done = gpufleet("node", "inspect", "--root", capture.root, "-o", "json")
    report = json.loads(done.out)
    assert (done.code, done.err, report["node_name"]) == (0, "", "ws-07")
    assert report["gpus"][0]["address"] == "0000:41:00.0"
    assert yaml.safe_load(gpufleet("node", "inspect", "--root", capture.root, "-o", "YAML").out) == report


def test_the_table_keeps_each_card_on_one_line(gpufleet, capture, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    lines = gpufleet("node", "inspect", "--root", capture.root).out.splitlines()
    assert next(line for line in lines if line.startswith("0000:41")).split()[:2] == ["0000:41:00.0", "2684"]
    assert lines[0].split() == ["Node", "name", "ws-07"]


def test_captured_text_stays_text(gpufleet, capture):
    capture.put("/proc/sys/kernel/osrelease", "[/bold]:smile:\x1b[2J\u202e6.1")
    capture.put("/etc/os-release", 'ID="[red]x\x1b]0;title\x07"\nVERSION_ID=1\n')
    done = gpufleet("node", "inspect", "--root", capture.root)
    assert done.code == 0 and r"[/bold]:smile:\x1b[2J\u202e6.1" in done.out and "[red]x" in done.out
    assert done.out.replace("\n", "").isprintable()


def test_an_empty_folder_is_unknown_not_an_error(gpufleet, tmp_path):
    done = gpufleet("node", "inspect", "--root", tmp_path)
    assert done.code == 0 and "unknown" in done.out and "holds none of" in done.err


@pytest.mark.parametrize(("root", "expected"), [("absent", "does not exist"), (__file__, "is not a folder")])
def test_a_root_that_is_no_folder_is_an_error(gpufleet, tmp_path, root, expected):
    done = gpufleet("node", "inspect", "--root", tmp_path / root, "-o", "json")
    assert (done.code, done.out) == (1, "") and expected in done.err


def test_a_derivative_has_no_problem_also_under_secure_boot(gpufleet, capture):
    capture.put("/etc/os-release", 'ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_ID="22.1"\nUBUNTU_CODENAME=noble\n')
    capture.put("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", bytes([6, 0, 0, 0, 1]))
    done = gpufleet("node", "inspect", "--root", capture.root, "-o", "json")
    report = json.loads(done.out)
    assert (done.code, report["system"]["id"], report["secure_boot"], report["problems"]) == (0, "linuxmint", True, [])


@pytest.mark.parametrize(
    ("release", "shown", "base"),
    [
        ("ID=pop ID_LIKE=ubuntu VERSION_ID=22.04 UBUNTU_CODENAME=jammy", "pop 22.04", "ubuntu 22.04"),
        ("ID=linuxmint ID_LIKE=debian VERSION_ID=6 DEBIAN_CODENAME=bookworm", "linuxmint 6", "debian 12"),
        ("ID=almalinux ID_LIKE=rhel VERSION_ID=9.4", "almalinux 9.4", "rhel 9"),
        ("ID=ubuntu ID_LIKE=debian VERSION_ID=24.04 UBUNTU_CODENAME=noble", "ubuntu 24.04", None),
        ("ID=rhel VERSION_ID=9.4", "rhel 9.4", None),
        ("ID=kali ID_LIKE=debian VERSION_ID=2026.1", "kali 2026.1", None),
    ],
)
def test_a_derivatives_base_is_named(gpufleet, capture, release, shown, base):
    capture.put("/etc/os-release", "\n".join(release.split()))
    assert json.loads(gpufleet("node", "inspect", "--root", capture.root, "-o", "json").out)["system"]["base"] == base
    lines = [" ".join(line.split()) for line in gpufleet("node", "inspect", "--root", capture.root).out.splitlines()]
    assert f"System {shown}{f' (based on {base})' * bool(base)}" in lines
