---
# The prepare playbook, on a card that needs the proprietary modules.
{}
