"""update-initramfs, for the running kernel."""

import argparse

from lab.guest.cards import modules
from lab.guest.cards.machine import Machine


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("update-initramfs")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("-u", action="store_true")
    mode.add_argument("-c", action="store_true")
    parser.add_argument("-k", default="all")
    machine = Machine()
    if parser.parse_args(arguments).k in ("all", machine.release):
        print(f"update-initramfs: Generating {modules.initramfs(machine)}")
        modules.initramfs(machine).write_text(modules.config_text(machine))
    return 0
