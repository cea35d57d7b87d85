"""A backup's encryption and its keys. The library that the servers use judges what the controller does without it."""

import io
import json
import stat
import tarfile

import pyrage
import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster import age
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s import files
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.backup import archive, envelope
from ansible_collections.gpufleet.core.plugins.plugin_utils import age_keys, backup_keys, backups
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from lab.paths import CHECKOUT

RELEASED = CHECKOUT / "tests/promises/stored/0.1.0/backup.tgz"
BACKUP, TOKEN = archive.read(RELEASED)


@pytest.fixture
def choose(host, tmp_path):
    def run(passphrase="", recipients=(), key_file=tmp_path / "keys/backup.key", check_mode=False):
        listed = recipients if isinstance(recipients, str) else list(recipients)
        return backup_keys.choose(passphrase, listed, str(key_file), host, check_mode)

    return run


@pytest.fixture
def seal(tmp_path):
    def run(lock, **other):
        sealed = age.encrypt(RELEASED.read_bytes(), lock.passphrase, lock.recipients)
        with (path := tmp_path / "backup.tar.gz").open("wb") as file:
            envelope.write(file, envelope.Envelope(BACKUP, sealed, lock.recipients, lock.key_file)._replace(**other))
        return path

    return run


def restore(path, key_file="", passphrase=""):
    key = {
        "passphrase": "",
        "identity": "",
        **backup_keys.opener(backups.source(str(path))[1], passphrase, str(key_file)),
    }
    return archive.read(envelope.contents(path, lambda sealed: age.decrypt(sealed, **key)))


def test_with_no_setting_a_key_is_made_once_and_each_backup_says_where(choose, seal, tmp_path):
    key = tmp_path / "keys/backup.key"
    assert choose(check_mode=True).new and not key.exists()
    first, text = choose(), key.read_text()
    assert (choose(), key.read_text()) == (first._replace(new=False), text)
    assert (stat.S_IMODE(key.stat().st_mode), list(key.parent.iterdir())) == (0o600, [key])
    assert str(key) in choose().note and "Copy" in choose().note
    assert restore(seal(first), key) == (BACKUP, TOKEN)


def test_the_file_holds_only_its_description_and_an_age_file(choose, seal, tmp_path):
    with tarfile.open(seal(choose())) as tar:
        described, sealed = (tar.extractfile(member).read() for member in tar)
    assert json.loads(described)["key_file"] == choose().key_file and TOKEN[-8:].encode() not in described + sealed
    identity = pyrage.x25519.Identity.from_str((tmp_path / "keys/backup.key").read_text().split()[-1])
    assert pyrage.decrypt(sealed, [identity]) == RELEASED.read_bytes()


def test_no_key_is_made_on_a_server(choose, host, tmp_path):
    host.put("/etc/systemd/system/k3s.service", files.unit("server"))
    for check_mode in (True, False):
        with pytest.raises(FleetError, match=r"controller is a server.*backup_passphrase"):
            choose(check_mode=check_mode)
    assert choose("a long passphrase").passphrase and not (tmp_path / "keys").exists()


def test_a_damaged_key_file_is_not_replaced(choose, tmp_path):
    (key := tmp_path / "key").write_text(half := age_keys.generate()[:-9])
    with pytest.raises(FleetError, match="holds no key"):
        choose(key_file=key)
    assert key.read_text() == half


def test_each_recipients_key_opens_it_and_no_other(choose, seal, tmp_path):
    own, ssh = pyrage.x25519.Identity.generate(), ed25519.Ed25519PrivateKey.generate()
    public = ssh.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    path = seal(choose(recipients=f"# ours\r\n {own.to_public()},\r\n{public} ada, at home\r\n"))
    key = tmp_path / "key"
    for text in (
        f"\ufeff{age_keys.generate()}{own}\r\n",
        ssh.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
    ):
        key.write_text(text)
        assert restore(path, key) == (BACKUP, TOKEN)
    key.write_text(age_keys.generate())
    with pytest.raises(FleetError, match=f"does not open this backup.*{own.to_public()}"):
        restore(path, key)
    assert not (tmp_path / "keys").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"passphrase": "hunter2"}, "at least 12"),
        ({"passphrase": 123456789012345}, "in quotes"),
        ({"passphrase": "hunter2 hunter2", "recipients": [age_keys.generate().split()[3]]}, "one or the other"),
        ({"recipients": [age_keys.generate().split()[-1]]}, "no public key"),
        ({"recipients": ["age1" + "q" * 58]}, "no public key"),
        ({"recipients": "ssh-ed25519"}, "no public key"),
        ({"recipients": "# nobody"}, "no public key"),
        ({"key_file": age_keys.generate().split()[-1]}, "is a key"),
    ],
    ids=["short", "number", "both", "secret", "checksum", "half", "comment", "key-as-name"],
)
def test_a_bad_setting_is_named_and_not_repeated(choose, given, message):
    with pytest.raises(FleetError, match=message) as refused:
        choose(**given)
    assert not any(secret in str(refused.value) for secret in ("hunter2", "12345", "AGE-SECRET"))


def test_an_altered_file_is_refused(choose, seal):
    lock = choose()
    sealed = envelope.read(seal(lock)).sealed
    with pytest.raises(FleetError, match="damaged"):
        restore(seal(lock, sealed=sealed[:-20]), lock.key_file)
    with pytest.raises(FleetError, match="was altered"):
        restore(seal(lock, description=BACKUP._replace(url="https://192.0.2.9:6443")), lock.key_file)
    with tarfile.open(path := seal(lock)) as tar:
        stored = json.load(tar.extractfile("backup.json"))
    with path.open("wb") as file:
        archive.pack(file, stored, {"backup.tar.gz.age": io.BytesIO(sealed[:-1])})
    with pytest.raises(FleetError, match="does not match its checksum"):
        backups.source(str(path))


def test_an_encrypted_backup_is_replaced_only_by_its_own_clusters(choose, seal):
    path = seal(choose())
    assert backups.destination(str(path), BACKUP) == path
    with pytest.raises(FleetError, match="no backup of this cluster"):
        backups.destination(str(path), BACKUP._replace(ca_hash="0" * 64))


def test_a_backup_of_the_first_release_needs_no_key():
    assert restore(RELEASED) == (BACKUP, TOKEN)


def test_the_stored_sample_opens_with_its_key():
    stored = CHECKOUT / "tests/promises/stored/0.2.0"
    assert restore(stored / "backup.tgz", stored / "backup.key") == (BACKUP, TOKEN)
