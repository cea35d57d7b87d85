"""Starts a module from the host's copy of the code, for the module installed_call. Its options come on stdin."""

import sys
from importlib import import_module
from pathlib import Path

from ..host.components.runtime import bundle


def main() -> None:
    name, digest = sys.argv[1:]
    del sys.argv[1:]  # Ansible would take them for the module's options.
    code = Path(__file__).parents[len(__package__.split("."))]
    if bundle.digest(bundle.read_tree(code)) == digest:
        module = import_module(f"...modules.{name}", __package__)
        # From this line on, the caller must not run the module a second time.
        print(digest, flush=True)
        module.main()


if __name__ == "__main__":
    main()
