---
argument_specs:
  main:
    short_description: Drain nodes and bring them back to their recorded settings
    description:
      - Asks the worker on the servers to re-provision each host's node, one after another, and waits for the end. The
        worker goes through the node's tunnel, so the node must allow remote administration. Of the inventory it uses
        only the variables below.
      - It evicts the node's work and restarts k3s and the guardian, so each run is a change.
      - There is nothing to undo. After a failure the node may keep the hold C(reprovision-failed), which a good run
        lifts.
    options:
      reprovision_server:
        type: str
        default: "{{ inventory_hostname }}"
        description: The inventory name of a server. The playbook takes the first of C(gpufleet_servers) that answers.
      reprovision_timeout:
        type: int
        default: 300
        description: How many seconds a node may take to become empty.
      reprovision_stop_vms:
        type: bool
        default: false
        description: Whether to shut down VMs that cannot migrate. Otherwise such a VM means a refusal.
      reprovision_allow_reboot:
        type: bool
        default: false
        description: Whether to reboot if the driver needs it. It is refused for a lent machine.
    examples: |
      - name: Re-provision one rack, and stop at the first failure
        hosts: rack_3
        become: true
        serial: 1
        roles:
          - role: gpufleet.core.reprovision
            reprovision_server: hub
