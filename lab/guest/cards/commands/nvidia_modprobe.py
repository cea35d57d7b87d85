"""nvidia-modprobe: loads a module and makes its device nodes. Unlike the real one, it is not setuid."""

import argparse
import subprocess

from lab.guest.cards.machine import Machine


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("nvidia-modprobe")
    parser.add_argument("-u", "--unified-memory", action="store_true")
    parser.add_argument("-m", "--modeset", action="store_true")
    parser.add_argument(
        "-c", "--create-nvidia-device-file", dest="minors", action="append", type=lambda text: int(text.lstrip("="))
    )
    options = parser.parse_args(arguments)
    module = "nvidia-uvm" if options.unified_memory else "nvidia-modeset" if options.modeset else "nvidia"
    if subprocess.run(["/usr/sbin/modprobe", "-q", module], capture_output=True).returncode:
        return 1
    machine = Machine()
    if options.modeset:
        machine.make_control_node("nvidia-modeset")
    elif options.minors and options.unified_memory:
        machine.make_control_node("nvidia-uvm")
        machine.make_control_node("nvidia-uvm-tools")
    elif options.minors:
        machine.make_control_node("nvidiactl")
        machine.make_card_nodes()
    return 0
