---
# Shared by all scenarios. Each names its hosts in inventory.yml, and takes its variables from inventories/lab.
prerun: false
dependency:
  enabled: false
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/inventory.yml
        - --extra-vars=@${MOLECULE_SCENARIO_DIRECTORY}/../../../inventories/lab/group_vars/all.yml
        - --extra-vars=gpufleet_kubevirt=true
  cfg:
    defaults:
      display_skipped_hosts: false
      inject_facts_as_vars: false
  playbooks:
    create: ../create.yml
    prepare: ../prepare.yml
    destroy: ../destroy.yml
scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
