import shutil
import subprocess

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import ssh, views


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (home := tmp_path / "a home with 100%").mkdir()
    (home / ".ssh").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return home


def test_a_key_is_made_once_and_only_for_a_user_without_any(home, key):
    assert ssh.usual_keys() == ssh.usual_keys() != [key]
    assert (ssh.folder() / "key").stat().st_mode & 0o777 == 0o600
    (home / ".ssh/id_ed25519.pub").write_text(key)
    assert ssh.usual_keys() == [key]


@pytest.mark.skipif(not shutil.which("ssh"), reason="OpenSSH's client is not installed")
def test_ssh_takes_the_entry_before_the_users_own_settings_and_keeps_those_for_other_hosts(home, key, vm_with):
    (home / ".ssh/work.pub").write_text(f"{key} me\n")
    (own := home / "dotfiles").write_text("User me\nHost *\n  StrictHostKeyChecking no\n  ForwardAgent yes\n")
    (home / ".ssh/config").symlink_to(own)
    (entry := ssh.Entry(views.view(vm_with(), {}))).write(["proxy", "a b"])
    assert [ssh.include(), ssh.include()] == [own, None]

    def settings(host):
        said = subprocess.run(["ssh", "-G", "-F", own, host], capture_output=True, text=True, check=True).stdout
        found = dict(line.split(" ", 1) for line in said.splitlines())
        return [found.get(name) for name in ("user", "stricthostkeychecking", "forwardagent", "proxycommand")], found

    ours, found = settings(entry.host)
    assert ours == ["member", "true", "no", "proxy 'a b'"]
    assert found["identityfile"].endswith("/.ssh/work")
    assert settings("other.example")[0] == ["me", "false", "yes", None]
    assert (home / ".ssh/config").is_symlink()


@pytest.mark.parametrize("field", ["name", "pool", "host_key"])
def test_a_hubs_words_become_no_orders_for_ssh(vm_with, field):
    view = views.view(vm_with(), {})
    with pytest.raises(FleetError, match="malformed"):
        ssh.Entry({**view, field: view[field] + "\nLocalCommand id"})
