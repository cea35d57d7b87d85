---
# The prepare playbook, on a card that needs the proprietary modules.
scenario:
  test_sequence: [destroy, create, check, converge, idempotence, verify, destroy]
