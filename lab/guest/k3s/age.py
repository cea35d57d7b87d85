"""For tests: `python3 -m lab.guest.k3s.age DAYS_LEFT [FILE...]` on a server brings leaf certificates near their end.

Without files it takes all of this server's own. Only a server holds the CA keys, so to age an agent's certificate,
copy the file here, name it, and copy it back. Running components are not told.
"""

import argparse
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

from . import paths, pki
from .credentials import Credentials


def age(data: Path, days_left: float, files: Iterable[Path] = ()) -> list[Path]:
    """Sign the certificates anew with the same keys and names, and return those that were changed."""
    authorities = {each.subject: each for each in Credentials(data / "server").authorities.values()}
    aged = []
    for path in list(files) or sorted([*data.glob("server/tls/**/*.crt"), *data.glob("agent/*.crt")]):
        certificate = pki.read(path)
        if certificate.subject not in authorities:
            life = timedelta(days=days_left)
            renewed = authorities[certificate.issuer].sign(pki.Identity.of(certificate), certificate.public_key(), life)
            aged.append(paths.write(path, renewed, path.stat().st_mode & 0o777))
    return aged


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m lab.guest.k3s.age", description=__doc__)
    parser.add_argument("days_left", type=float)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--data-dir", type=Path, default=paths.DATA)
    options = parser.parse_args()
    if not (options.data_dir / "server/tls/client-ca.key").exists():
        parser.error(f"{options.data_dir} holds no CA keys: run this as root on a server")
    for path in age(options.data_dir, options.days_left, options.files):
        print(path)


if __name__ == "__main__":
    main()
