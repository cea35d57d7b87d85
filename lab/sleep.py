"""Sleep for a lab host. logind, its locks and its signals are real, and the kernel's part is a stand-in.

The unit that would write to /sys/power runs `SCRIPT` instead. logind only checks that file, and is shown a plain one.
"""

from lab.control import Lab

FOLDER = "/run/lab-sleep"
FROZEN = "k3s.service k3s-agent.service gpufleet-guardian.service gpufleet-vm-cards.service"
SCRIPT = f"""\
cut -d' ' -f1 /proc/uptime >>{FOLDER}/times
systemctl kill --signal=STOP {FROZEN}
[ ! -d /run/lab-nvidia ] || touch /run/lab-nvidia/uvm_stale
touch {FOLDER}/asleep
while [ -e {FOLDER}/asleep ]; do sleep 0.1; done
systemctl kill --signal=CONT {FROZEN}
exit 0
"""
FILES = {
    f"{FOLDER}/power/state": "freeze\n",
    f"{FOLDER}/times": "",
    f"{FOLDER}/script": SCRIPT,
    "/run/systemd/system/systemd-suspend.service.d/lab.conf": (
        f"[Service]\nExecStart=\nExecStart=/bin/sh {FOLDER}/script\nInaccessiblePaths=-/sys/power\n"
    ),
    "/run/systemd/system/systemd-logind.service.d/lab.conf": f"[Service]\nBindPaths={FOLDER}/power:/sys/power\n",
    "/run/systemd/sleep.conf.d/lab.conf": "[Sleep]\nSuspendState=freeze\nAllowHibernation=no\n",
    # As Ubuntu has it, so that it is not logind's own 5 seconds that end a delay.
    "/run/systemd/logind.conf.d/lab.conf": "[Login]\nInhibitDelayMaxSec=30\n",
}
IDLE_TIMER = "/run/systemd/logind.conf.d/lab-idle.conf"


class Sleeper:
    """It lasts until the host's next boot. After each sleep CUDA fails, until nvidia_uvm is loaded again."""

    def __init__(self, lab: Lab, host: str) -> None:
        self._lab, self._host = lab, host
        for path, text in FILES.items():
            lab.run(host, f"install -D -m 644 /dev/stdin {path}", input=text)
        self._run("systemctl daemon-reload && systemctl restart systemd-logind")

    def set_idle_timer(self, seconds: int | None) -> None:
        """Nobody is logged in, so the host is always idle."""
        settings = f"[Login]\nIdleAction=suspend\nIdleActionSec={seconds}\n" if seconds else ""
        self._lab.run(self._host, f"cat >{IDLE_TIMER} && systemctl restart systemd-logind", input=settings)

    def suspend(self) -> float:
        """As its owner would. Returns the host's uptime at that moment."""
        return float(self._run("cut -d' ' -f1 /proc/uptime && systemctl suspend"))

    def wake(self) -> None:
        self._run(f"rm {FOLDER}/asleep")

    def is_asleep(self) -> bool:
        return "asleep" in self._run(f"ls {FOLDER}").split()

    def times(self) -> list[float]:
        """The uptimes at which it has gone to sleep."""
        return [float(time) for time in self._run(f"cat {FOLDER}/times").split()]

    def _run(self, command: str) -> str:
        return self._lab.run(self._host, command).stdout
