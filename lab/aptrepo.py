"""Build Debian packages from data, and publish them as signed apt repositories."""

import gzip
import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path

from lab.system import cached, run, write

MAINTAINER = "gpufleet lab <lab@gpufleet.invalid>"


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Package:
    """A binary package. Paths may start with a slash or not.

    A file's content is bytes, text, a Path to copy or a Symlink. Unless `modes` says otherwise, scripts and ELF
    files get 0755 and the rest 0644. `scripts` maps preinst, postinst, prerm, postrm or triggers to their text,
    and `fields` holds any further control fields.
    """

    name: str
    version: str
    files: Mapping[str, bytes | str | Path | Symlink] = field(default_factory=dict)
    modes: Mapping[str, int] = field(default_factory=dict)
    depends: Sequence[str] = ()
    recommends: Sequence[str] = ()
    provides: Sequence[str] = ()
    conflicts: Sequence[str] = ()
    replaces: Sequence[str] = ()
    conffiles: Sequence[str] = ()
    scripts: Mapping[str, str] = field(default_factory=dict)
    architecture: str = "all"
    description: str = "Stand-in for the gpufleet lab"
    fields: Mapping[str, str] = field(default_factory=dict)

    @property
    def filename(self) -> str:
        return f"{self.name}_{self.version.split(':')[-1]}_{self.architecture}.deb"

    def control(self) -> str:
        return _stanza(
            {
                "Package": self.name,
                "Version": self.version,
                "Architecture": self.architecture,
                "Maintainer": MAINTAINER,
                "Depends": ", ".join(self.depends),
                "Recommends": ", ".join(self.recommends),
                "Provides": ", ".join(self.provides),
                "Conflicts": ", ".join(self.conflicts),
                "Replaces": ", ".join(self.replaces),
                **self.fields,
                "Description": self.description,
            }
        )


@dataclass(frozen=True)
class Key:
    """The lab's signing key, made once for each cache."""

    folder: Path

    @property
    def armored(self) -> bytes:
        return (self.folder / "public.asc").read_bytes()

    @property
    def binary(self) -> bytes:
        return (self.folder / "public.gpg").read_bytes()

    @property
    def fingerprint(self) -> str:
        return (self.folder / "fingerprint").read_text()


def key() -> Key:
    return Key(cached("apt-key", 1, _make_key))


def architecture() -> str:
    """Debian's name for this machine's architecture, which is also the guests'."""
    return run("dpkg", "--print-architecture").strip()


def build(package: Package, out_dir: Path) -> Path:
    """Write the .deb into out_dir. The same package always gives the same bytes."""
    out_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        for name, content in package.files.items():
            path = tree / name.lstrip("/")
            if isinstance(content, Symlink):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(content.target)
                continue
            data = content.read_bytes() if isinstance(content, Path) else content
            data = data.encode() if isinstance(data, str) else data
            write(path, data, package.modes.get(name, 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644))
        write(tree / "DEBIAN/control", package.control())
        if package.conffiles:
            write(tree / "DEBIAN/conffiles", "".join(f"/{name.lstrip('/')}\n" for name in package.conffiles))
        for name, text in package.scripts.items():
            write(tree / "DEBIAN" / name, text, 0o644 if name == "triggers" else 0o755)
        for folder, _, _ in os.walk(tree):
            Path(folder).chmod(0o755)
        deb = Path(scratch, package.filename)
        run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z1", "-b", tree, deb, env={"SOURCE_DATE_EPOCH": "1700000000"})
        write(out_dir / deb.name, deb.read_bytes())
    return out_dir / package.filename


def publish(
    debs: Iterable[Path],
    directory: Path,
    *,
    suite: str | None = None,
    components: Sequence[str] = ("main",),
    fields: Mapping[str, str] | None = None,
) -> None:
    """Copy `debs` into a repository, then index and sign every package that it holds.

    Without a suite the repository is flat (`deb URL /`). With one, `debs` go to the first component, and each
    component lists what lies in pool/<component>/. `fields` adds to the Release file, for instance Origin.
    """
    pool = directory / "pool" / components[0] if suite else directory
    for deb in debs:
        if deb.parent.resolve() != pool.resolve():
            write(pool / deb.name, deb.read_bytes())

    release = {"Origin": "gpufleet lab", "Label": "gpufleet lab", "Date": formatdate(usegmt=True)}
    if suite:
        top, arch = directory / "dists" / suite, architecture()
        release |= {"Suite": suite, "Codename": suite, "Architectures": arch, "Components": " ".join(components)}
        indexes = {f"{name}/binary-{arch}/Packages": _index(directory, f"pool/{name}") for name in components}
    else:
        top, indexes = directory, {"Packages": _index(directory, ".")}
    indexes |= {f"{name}.gz": gzip.compress(data, mtime=0) for name, data in indexes.items()}

    text = _stanza({**release, **(fields or {})}) + "SHA256:\n"
    for name, data in indexes.items():
        write(top / name, data)
        text += f" {hashlib.sha256(data).hexdigest()} {len(data)} {name}\n"
    write(top / "Release", text)
    secret = key().folder / "secret.gpg"
    with _gpg() as gpg:
        run(*gpg, "--import", secret)
        write(top / "Release.gpg", run(*gpg, "--armor", "--detach-sign", input=text))
        write(top / "InRelease", run(*gpg, "--clearsign", input=text))


def _stanza(fields: Mapping[str, str]) -> str:
    return "".join(f"{name}: {value}\n" for name, value in fields.items() if value)


def _index(directory: Path, pool: str) -> bytes:
    (directory / pool).mkdir(parents=True, exist_ok=True)
    return run("apt-ftparchive", "packages", pool, cwd=directory).encode()


@contextmanager
def _gpg() -> Iterator[tuple[str, ...]]:
    """A gpg command line with a home of its own, whose agent ends with it."""
    with tempfile.TemporaryDirectory() as home:
        try:
            yield ("gpg", "--homedir", home, "--batch", "--quiet", "--digest-algo", "SHA512")
        finally:
            run("gpgconf", "--homedir", home, "--kill", "gpg-agent")


def _make_key(folder: Path) -> None:
    with _gpg() as gpg:
        run(*gpg, "--passphrase", "", "--quick-generate-key", MAINTAINER, "ed25519", "sign", "never")
        run(*gpg, "--output", folder / "secret.gpg", "--export-secret-keys")
        run(*gpg, "--output", folder / "public.gpg", "--export")
        run(*gpg, "--output", folder / "public.asc", "--armor", "--export")
        listing = run(*gpg, "--with-colons", "--fingerprint").splitlines()
    (folder / "secret.gpg").chmod(0o600)
    write(folder / "fingerprint", next(line.split(":")[9] for line in listing if line.startswith("fpr:")))
