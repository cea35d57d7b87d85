"""A backup of this release is encrypted, and it and the last release's both bring the cluster back."""

import tarfile

from tests.lab.released.conftest import VARIABLES


def users(fleet):
    return {name for name, *_ in fleet.stored()["users"]}


def test_both_releases_backups_restore(fleet, before, play, tmp_path):
    fleet.lab.run(fleet.hub, "gpufleet user add later")
    newer = tmp_path / "newer.tar.gz"
    play("backup", fleet.hosts, extra_vars=VARIABLES | {"backup_dest": str(newer)})
    token = fleet.lab.run(fleet.hub, "cat /var/lib/rancher/k3s/server/token").stdout.strip().encode()
    for path, is_open in ((before.backup, True), (newer, False)):
        with tarfile.open(path) as archive:
            assert any(token in archive.extractfile(member).read() for member in archive) == is_open

    def restore(path):
        play("restore", fleet.hosts, extra_vars=VARIABLES | {"restore_src": str(path), "restore_allow_overwrite": True})

    restore(before.backup)
    assert fleet.stored() == before.stored
    assert fleet.get("networkpolicies", "-nteam")["items"]
    restore(newer)
    assert users(fleet) == {"admin", "ann", "later"}
    assert fleet.tenant("exec", "in-house", "--", "cat", "/data/file").startswith("results\n")
