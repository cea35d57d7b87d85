"""ansible-playbook on the caller's own interpreter, whatever PATH holds.

Usage: launch.py COLLECTIONS_PATH ARGUMENTS...
"""

import os
import shutil
import signal
import sys
from pathlib import Path


def main() -> None:
    private, leader = Path(os.environ["GPUFLEET_RUN_DIR"]), os.getpid()

    def on_hangup(*_: object) -> None:
        """The terminal closes only if the caller was killed, and then nobody else can clean up."""
        shutil.rmtree(private, ignore_errors=True)
        os.kill(leader, signal.SIGTERM)  # Ansible passes this on to its workers.

    signal.signal(signal.SIGHUP, on_hangup)
    (private / "pid").write_text(str(leader))
    # The runner gives us a terminal, at which a prompt would wait for ever.
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    from ansible.cli import playbook  # isort: skip  (it checks the environment before anything else loads)
    from ansible import constants

    # First, so that no other installed version wins, and added here, so that the user's own paths stay.
    vars(constants)["COLLECTIONS_PATHS"].insert(0, sys.argv[1])
    sys.argv[:2] = ["ansible-playbook"]
    playbook.main()


if __name__ == "__main__":
    main()
