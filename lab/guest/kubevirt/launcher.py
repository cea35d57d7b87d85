"""virt-launcher's stand-in, which runs a guest under QEMU. It is alone in its image, so it imports nothing of the lab.

The node's handler connects to its socket and sends the guest's description. It is told the phase at each change.
"""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

COMMAND = "/usr/bin/virt-launcher-monitor"
PRIVATE, VOLUMES = Path("/var/run/kubevirt-private"), Path("/var/run/kubevirt-volumes")
SOCKET, SERIAL, SERIAL_LOG = "launcher-sock", "virt-serial0", "virt-serial0-log"
FIRMWARE = Path("/usr/share/OVMF")
# The share of a claim that upstream leaves to its file system.
OVERHEAD = 0.055
MIB = 1 << 20
PRESS_SECONDS, HANDLER_SECONDS, FAREWELL_SECONDS = 5, 300, 10


def command(guest: dict[str, Any]) -> list[str]:
    """The guest has the addresses that masquerade gives it."""
    forwards = "".join(f",hostfwd=tcp::{port}-:{port}" for port in guest["ports"])
    argv = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-qmp", "stdio", "-uuid", guest["uuid"]),
        *("-machine", "q35,smm=off,sata=off,i8042=off", "-accel", "tcg,tb-size=128", "-cpu", "qemu64,+rdrand"),
        *("-smp", str(guest["cores"]), "-m", str(guest["memory"] // MIB), "-device", "virtio-rng-pci"),
        *("-chardev", f"socket,id=serial,path={PRIVATE / SERIAL},server=on,wait=off,logfile={PRIVATE / SERIAL_LOG}"),
        *("-serial", "chardev:serial", "-boot", "menu=on,splash-time=0"),
        *("-netdev", f"user,id=pod,ipv6=off,net=10.0.2.0/24,host=10.0.2.1,dhcpstart=10.0.2.2{forwards}"),
        *("-device", f"virtio-net-pci,netdev=pod,romfile=,mac={guest['mac']}"),
    ]
    if guest["efi"]:
        argv += ["-drive", f"if=pflash,format=raw,readonly=on,file={FIRMWARE / 'OVMF_CODE_4M.fd'}"]
        (variables := PRIVATE / "nvram").write_bytes((FIRMWARE / "OVMF_VARS_4M.fd").read_bytes())
        argv += ["-drive", f"if=pflash,format=raw,cache=unsafe,file={variables}"]
    for number, disk in enumerate(guest["disks"]):
        file = _root(disk) if "size" in disk else _seed(disk, guest)
        argv += ["-drive", f"if=none,id=disk{number},format=raw,cache=unsafe,discard=unmap,file={file}"]
        argv += ["-device", f"virtio-blk-pci,drive=disk{number},bootindex={number + 1}"]
    return argv


def _root(disk: dict[str, Any]) -> Path:
    """As upstream, a claim without an image gets a blank one, and a small image grows."""
    image = VOLUMES / str(disk["name"]) / "disk.img"
    size = int(disk["size"] * (1 - OVERHEAD if image.exists() else 1)) // MIB * MIB
    with image.open("ab") as file:
        file.truncate(max(size, file.tell()))
    return image


def _seed(disk: dict[str, Any], guest: dict[str, Any]) -> Path:
    folder, image = PRIVATE / "cloud-init", PRIVATE / "noCloud.iso"
    folder.mkdir()
    kept = [file for key in ("userdata", "userData") if (file := VOLUMES / f"{disk['name']}-udata" / key).exists()]
    (folder / "user-data").write_bytes(kept[0].read_bytes() if kept else disk["userData"].encode())
    (folder / "meta-data").write_text(json.dumps({"instance-id": guest["uuid"], "local-hostname": guest["hostname"]}))
    argv = ["xorrisofs", "-quiet", "-output", str(image), "-volid", "cidata", "-joliet", "-rock", str(folder)]
    subprocess.run(argv, check=True)
    return image


class Launcher:
    def __init__(self) -> None:
        self._guest: dict[str, Any] = {}
        self._phase, self._changed = "", threading.Condition()
        self._asked, self._stopping, self._heard = (threading.Event() for _ in range(3))

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._stop)
        listener = socket.create_server(str(PRIVATE / "draft"), family=socket.AF_UNIX)
        (PRIVATE / "draft").rename(PRIVATE / SOCKET)
        threading.Thread(target=self._listen, args=(listener,), daemon=True).start()
        self._asked.wait(HANDLER_SECONDS)
        if self._stopping.is_set() or not self._guest:
            return int(not self._stopping.is_set())
        pipe = subprocess.PIPE
        with subprocess.Popen(command(self._guest), stdin=pipe, stdout=pipe, text=True, bufsize=1) as qemu:
            threading.Thread(target=self._control, args=(qemu,), daemon=True).start()
            for line in qemu.stdout or ():
                if "return" in json.loads(line):
                    self._enter("Running")
        self._enter("Failed" if qemu.returncode else "Succeeded")
        self._heard.wait(FAREWELL_SECONDS)
        return int(bool(qemu.returncode) and not self._stopping.is_set())

    def _stop(self, *_: object) -> None:
        self._stopping.set()
        self._asked.set()

    def _control(self, qemu: subprocess.Popen[str]) -> None:
        """As upstream, it presses the power button again and again, and pulls the plug after the grace period."""
        with suppress(OSError, ValueError):
            print(json.dumps({"execute": "qmp_capabilities"}), file=qemu.stdin)
            self._stopping.wait()
            deadline = time.monotonic() + self._guest["grace"]
            while (left := deadline - time.monotonic()) > 0:
                print(json.dumps({"execute": "system_powerdown"}), file=qemu.stdin)
                time.sleep(min(left, PRESS_SECONDS))
            qemu.kill()

    def _enter(self, phase: str) -> None:
        with self._changed:
            self._phase = phase
            self._changed.notify_all()

    def _listen(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._inform, args=(listener.accept()[0],), daemon=True).start()

    def _inform(self, handler: socket.socket) -> None:
        with suppress(OSError, ValueError), handler, handler.makefile() as lines:
            self._guest, told = json.loads(lines.readline()), ""
            self._asked.set()
            while told in ("", "Running"):
                with self._changed:
                    while self._phase == told:
                        self._changed.wait()
                    told = self._phase
                handler.sendall(f"{told} {os.environ['POD_IP']}\n".encode())
            lines.read()
            self._heard.set()


if __name__ == "__main__":
    raise SystemExit(Launcher().run())
