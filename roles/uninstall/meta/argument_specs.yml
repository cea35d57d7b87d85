---
argument_specs:
  main:
    short_description: Take gpufleet off a machine
    description:
      - Pauses the node, waits for its work, and has the hub drop it. Then it removes what the machine's manifest
        records and restores what stood there before. The driver stays unless you ask.
      - It ends the cluster's containers, and deletes their images and logs. Tenants' volumes stay unless you ask. If
        work still runs at the deadline, it removes nothing. If the hub cannot be reached, it warns with the command
        that an admin must run.
      - To undo it, install again.
      - Its result is C(uninstall_result), from M(gpufleet.core.uninstall).
    options:
      uninstall_force:
        type: bool
        default: false
        description: Evict running work. If the cluster cannot be reached, end it on the machine.
      uninstall_timeout:
        type: int
        default: 60
        description: >-
          How many seconds running work has to finish, or to be evicted. Unless it is 0, an evicted VM that is still
          shutting down gets up to 270.
      uninstall_purge_driver:
        type: bool
        default: false
        description: Also remove the NVIDIA driver and container toolkit, as far as gpufleet installed them.
      uninstall_keep_cli:
        type: bool
        default: "{{ ansible_connection == 'local' and ansible_playbook_python is match('/opt/gpufleet/') }}"
        description: Keep the C(gpufleet) command and its runtime. By default only if Ansible itself runs from there.
      uninstall_delete_cluster:
        type: bool
        default: false
        description: Consent to uninstalling a server, with the cluster's database. It must be the last member.
      uninstall_delete_volumes:
        type: bool
        default: false
        description: Delete the tenants' volumes and jobs' data on the machine, also what an earlier uninstall kept.
      uninstall_leaving:
        type: list
        elements: str
        default: []
        description: In check mode, the nodes that a real run would have taken out of the cluster before this server.
    examples: |
      - name: Give the old nodes an hour to finish, and retire them
        hosts: old_nodes
        become: true
        roles:
          - role: gpufleet.core.uninstall
            uninstall_timeout: 3600
