"""One line of JSON in this machine's log for each change: `journalctl -t gpufleet-audit`."""

import json
import syslog
from typing import Any

TAG = "gpufleet-audit"
FORMAT = 1


def record(by: str, source: str, action: str, subject: str, **details: Any) -> None:
    entry = {"version": FORMAT, "by": by, "from": source, "action": action, "subject": subject}
    syslog.openlog(TAG, 0, syslog.LOG_AUTHPRIV)
    syslog.syslog(syslog.LOG_NOTICE, json.dumps(entry | details))
