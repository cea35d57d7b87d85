import subprocess

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import guest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.options import Options
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.ssh_keys import public_of

OWN = "#cloud-config\npackages: [git]\nusers: [{name: bo}]\nruncmd:\n  - [touch, /own]\nssh_authorized_keys: [other]\n"


def user_data(key, script="", config="", **options):
    boot = guest.first_boot(Options.read({"ssh_keys": key, **options}), guest.Setup.read(script, config))
    assert boot.secret["userdata"].startswith("#cloud-config\n")
    found = yaml.safe_load(boot.secret["userdata"])
    assert public_of(found["ssh_keys"]["ed25519_private"]) == boot.host_key
    return found


def files(found):
    return {each["path"].rpartition("/")[2]: each["content"] for each in found["write_files"]}


def test_the_members_own_cloud_init_adds_to_ours(key):
    found = user_data(key, "echo '$HOME: {x}'", OWN)
    assert (found["packages"], found["users"]) == (["git"], ["default", {"name": "bo"}])
    assert found["ssh_authorized_keys"] == [key, "other"]
    assert [str(each).split()[0].rpartition("/")[2] for each in found["runcmd"][1:3]] == ["install-driver", "startup"]
    assert found["runcmd"][3] == ["touch", "/own"]
    assert files(found)["startup"] == "#!/bin/bash\necho '$HOME: {x}'"


@pytest.mark.parametrize("own", ["users: [{name: bo, type: RANDOM}]", "list: ['bo:RANDOM']"])
def test_the_consoles_password_holds_beside_the_members_own(key, own):
    found = user_data(key, config=f"chpasswd: {{{own}}}")
    assert found["chpasswd"]["users"][0] == {"name": "member", "password": found["password"], "type": "text"}
    assert "RANDOM" in str(found["chpasswd"])


@pytest.mark.parametrize("options", [{"driver": False}, {"gpu": 0}])
def test_no_driver_is_installed_if_none_is_wanted_or_of_use(key, options):
    assert "install-driver" not in files(user_data(key, **options))


@pytest.mark.parametrize(("failing", "code"), [("", 0), ("install-driver", 1), ("startup", 1)])
def test_a_step_that_fails_lets_the_next_run_and_fails_the_first_boot(key, tmp_path, failing, code):
    for name in ("install-driver", "startup"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name}; exit {int(name == failing)}\n")
        (tmp_path / name).chmod(0o700)
    lines = "\n".join(user_data(key, "true")["runcmd"][1:]).replace("/usr/local/lib/gpufleet", str(tmp_path))
    done = subprocess.run(["sh", "-c", lines], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.split()) == (code, ["install-driver", "startup"])


def test_files_from_windows_give_the_clean_files_result():
    clean = "#!/bin/sh\nid\n", OWN
    assert guest.Setup.read(*("\ufeff" + text.replace("\n", "\r\n") for text in clean)) == guest.Setup.read(*clean)


@pytest.mark.parametrize(
    ("script", "config", "said"),
    [
        ("x" * 40_000, "", "over 32 KiB"),
        ("\0ELF", "", "no text"),
        ("\ud800", "", "no text"),
        ("", "#!/bin/sh\nid", "Give it as the startup script"),
        ("#cloud-config\npackages: [git]", "", "Give it as the cloud-init file"),
        ("", "chpasswd: {users: hunter2}", "malformed users"),
        ("", "- a", "no plain #cloud-config"),
        ("", "## template: jinja\na: b", "no plain #cloud-config"),
        ("", "ssh_keys: {rsa_private: hunter2}", "sets ssh_keys"),
        ("", "runcmd: hunter2", "malformed runcmd"),
        ("", "a: [hunter2", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_without_repeating_it(script, config, said):
    with pytest.raises(FleetError, match=said) as refusal:
        guest.Setup.read(script, config)
    assert "hunter2" not in str(refusal.value)
