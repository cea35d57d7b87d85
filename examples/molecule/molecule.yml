---
# Tests your settings on the machines in inventory/staging.yml. They stay installed afterwards.
prerun: false
dependency:
  enabled: false
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/inventory/staging.yml
  cfg:
    defaults:
      display_skipped_hosts: false
scenario:
  test_sequence: [syntax, check, converge, idempotence, verify]
