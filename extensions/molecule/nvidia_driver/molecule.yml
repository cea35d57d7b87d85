---
# A bare workstation, whose cards nouveau holds until the role has rebooted it.
{}
