---
# Every role of the site playbook, on a server, a workstation and a box of A100s.
scenario:
  test_sequence: [destroy, create, check, converge, idempotence, verify, destroy]
