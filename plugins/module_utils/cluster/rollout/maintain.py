"""The plan of a rollout that patches the operating system. It differs from an upgrade's only in what changes."""

from __future__ import annotations

from ...base.errors import Problem
from ...nodes import holds
from ...nodes.notices import Notice
from .plan import MAINTAIN, PENDING, Data, Planner, Row


class MaintenancePlanner(Planner):
    playbook, owners_way = MAINTAIN, ""

    def _fill(self, row: Row, survey: Data) -> list[Problem]:
        work = {**survey["work"], **({"reboot": f"since {survey['reboot']}"} if survey["reboot"] else {})}
        row["changes"] = {part: {"from": "", "to": str(what)} for part, what in work.items()}
        # A machine proves a change only for those with its system and its branch of the driver.
        row["target"] = {
            "trials": [[part, f"{survey['kind']} {work[part] if part == 'tasks' else ''}"] for part in work]
        }
        row["drain"] = bool(work) or row["resumed"]
        row["reboot"], row["may_reboot"] = bool(survey["reboot"]), survey["may_reboot"] and not row["lent"]
        return [Problem(**problem) for problem in survey["problems"]]

    def _obstacle(self, row: Row, survey: Data) -> str:
        if holds.UPGRADE in self._nodes[row["node"]]["holds"] and not survey["unfinished"]:
            return "an upgrade still holds it, which the playbook upgrade finishes"
        return str(survey["obstacle"])

    def _notice(self, row: Row, driver: Data) -> Notice | None:
        return None

    def _outsider(self, name: str) -> Row:
        return self._left_out(name)

    def _check_fleet(self, rows: list[Row], room: int) -> None:
        self._check_room(rows, room)
        asked = [host["survey"]["asked"] for host in self._hosts.values() if "asked" in host["survey"]]
        if asked and not any(asked):
            fix = "Set maintain_packages=all, maintain_tasks=FILE or maintain_reboot=always."
            self._refuse("nothing_asked", "Nothing says what the maintenance is.", fix)
        down = [name for name, node in self._nodes.items() if node["server"] and not node["ready"]]
        moving = [row["node"] for row in rows if row["server"] and row["state"] == PENDING]
        if down and set(moving) - set(down):
            message = f"The server {down[0]} is not Ready, so the cluster might not outlive the reboot of another."
            self._refuse("server_left_out", message, "Mend it, or leave the other servers out with --limit.")
