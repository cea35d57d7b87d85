"""The folder of one running lab. `down` deletes it, so the lab takes no folder that holds anything else."""

import re
from pathlib import Path

from lab.system import LabError, run

MARKER = "gpufleet-lab.v1"
# A Unix socket's path has 107 characters at most, and SSH adds up to 38 to ours.
LONGEST_PATH = 69


def check(folder: Path) -> None:
    if not re.fullmatch(r"[\w./+-]+", str(folder), re.ASCII) or len(str(folder)) > LONGEST_PATH:
        raise LabError(
            f"{folder} cannot hold a lab, as its path goes into mount options and socket names. "
            f"Set GPUFLEET_LAB_DIR to a path of at most {LONGEST_PATH} letters, digits and any of ./+-_"
        )
    if folder.exists() and not (folder / MARKER).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise LabError(f"{folder} is not a lab's folder, so it was left alone. Set GPUFLEET_LAB_DIR to an empty one.")


def claim(folder: Path) -> None:
    check(folder)
    (folder / MARKER).touch()
    # The hosts' files include setuid programs, and the folder holds keys that give root.
    folder.chmod(0o700)


def delete(*trees: Path) -> None:
    run("rm", "-rf", "--one-file-system", "--", *trees)


def release(folder: Path) -> None:
    # The marker goes last, so that a `down` that was cut short can be repeated.
    delete(*(path for path in folder.iterdir() if path.name != MARKER))
    (folder / MARKER).unlink(missing_ok=True)
    if not folder.is_mount():
        folder.rmdir()
