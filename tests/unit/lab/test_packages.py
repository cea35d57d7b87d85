import shutil

import pytest

from lab.aptrepo import Package, Symlink, build
from lab.system import run


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg-deb")
def test_a_package_holds_what_it_was_given_and_builds_reproducibly(tmp_path):
    files = {"/usr/bin/tool": "#!/bin/sh\n", "usr/bin/alias": Symlink("tool"), "etc/secret": b"x"}
    package = Package("tool", "1:2-3", files, modes={"etc/secret": 0o600}, depends=["a (>= 1)", "b"])
    deb = build(package, tmp_path / "first")

    assert deb.name == "tool_2-3_all.deb"
    assert run("dpkg-deb", "--field", deb, "Depends") == "a (>= 1), b\n"
    listing = {line.split()[5]: line.split()[:2] for line in run("dpkg-deb", "--contents", deb).splitlines()}
    assert listing["./usr/bin/tool"] == ["-rwxr-xr-x", "root/root"]
    assert listing["./usr/bin/alias"][0].startswith("l")
    assert listing["./etc/secret"][0] == "-rw-------"
    assert build(package, tmp_path / "second").read_bytes() == deb.read_bytes()
