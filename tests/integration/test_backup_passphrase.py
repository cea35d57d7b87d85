"""A backup's passphrase. age takes a second or two for each try, by design."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster import age
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.backup import archive, envelope
from ansible_collections.gpufleet.core.plugins.plugin_utils import backup_keys

from gpufleet import Fleet
from lab.paths import CHECKOUT

PLAIN = CHECKOUT / "tests/promises/stored/0.1.0/backup.tgz"
PASSPHRASE = " {{ löng }} made-up words "


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    sealed = age.encrypt(PLAIN.read_bytes(), PASSPHRASE, ())
    with (path := tmp_path_factory.mktemp("backup") / "backup.tar.gz").open("wb") as file:
        envelope.write(file, envelope.Envelope(archive.read(PLAIN)[0], sealed))
    return path


def test_the_right_one_opens_it(backup):
    key = backup_keys.opener(envelope.read(backup), PASSPHRASE, "")
    assert envelope.contents(backup, lambda sealed: age.decrypt(sealed, identity="", **key)) == PLAIN.read_bytes()


def test_a_wrong_one_is_refused_before_any_host_is_reached_and_shows_nowhere(backup, tmp_path):
    server = {"hub": {"ansible_ssh_executable": "false"}}
    fleet = Fleet({"gpufleet_servers": {"hosts": server}}, artifacts=tmp_path)
    result = fleet.restore(backup, passphrase=PASSPHRASE.strip(), verbosity=4)
    assert "restore_passphrase does not open this backup" in result.hosts["hub"].message
    kept = [file.read_text() for file in result.artifacts.iterdir()]
    assert kept and not any("made-up words" in text for text in (*kept, json.dumps(result.to_dict())))
