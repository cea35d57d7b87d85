"""mokutil."""

import argparse
import sys
from pathlib import Path

from lab.guest.cards.machine import Machine
from lab.guest.cards.mok import Keys, fingerprint

FAILURE = 255
DER_SEQUENCE = b"\x30"


def main(arguments: list[str]) -> int:
    return mokutil(Machine(), arguments)


def mokutil(machine: Machine, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("mokutil")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--sb-state", action="store_true")
    action.add_argument("-l", "--list-enrolled", action="store_true")
    action.add_argument("-N", "--list-new", action="store_true")
    action.add_argument("-t", "--test-key", type=Path)
    action.add_argument("-i", "--import", dest="request", type=Path)
    parser.add_argument("-P", "--root-pw", action="store_true")
    parser.add_argument("-f", "--hash-file")
    options = parser.parse_args(arguments)
    keys = Keys(machine)

    if not machine.shape.uefi:
        return _fail("EFI variables are not supported on this system", 1)
    if options.sb_state:
        print(f"SecureBoot {'enabled' if machine.shape.secure_boot else 'disabled'}")
        return 0
    if options.list_enrolled or options.list_new:
        for number, key in enumerate(keys.requested() if options.list_new else keys.enrolled(), 1):
            print(f"[key {number}]\nSHA1 Fingerprint: {bytes.fromhex(key).hex(':')}")
        return 0

    path = options.test_key or options.request
    if not path.is_file():
        return _fail(f"Failed to open {path}" if options.test_key else f"Failed to get file status, {path}")
    certificate = path.read_bytes()
    if not certificate.startswith(DER_SEQUENCE):
        return _fail("Not a valid x509 certificate")
    key = fingerprint(certificate)
    if key in (*keys.enrolled(), *keys.requested()):
        where = "enrolled" if key in keys.enrolled() else "in the enrollment request"
        print(f"{'SKIP: ' if options.request else ''}{path} is already {where}")
        return 1 if options.test_key else 0
    if options.test_key:
        print(f"{path} is not enrolled")
        return 0
    if not (options.root_pw or options.hash_file or _password_given_twice()):
        return _fail("Abort")
    keys.request(certificate)
    return 0


def _password_given_twice() -> bool:
    answers = []
    for prompt in ("input password: ", "input password again: "):
        print(prompt, flush=True)
        answers.append(sys.stdin.readline().strip())
    return answers[0] == answers[1] != ""


def _fail(message: str, status: int = FAILURE) -> int:
    print(message, file=sys.stderr)
    return status
