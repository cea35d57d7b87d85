---
argument_specs:
  main:
    short_description: Pause or resume nodes
    description:
      - Places or lifts one hold on each host's Node, in one call to a server. It changes nothing on the hosts, and a
        host that is down is found by C(gpufleet_node_name) or else by its inventory name. Settings are taken from the
        play's first host.
      - Running work is interrupted only with C(node_drain_evict).
      - To undo a pause, run it with C(node_drain_state=resumed).
    options:
      node_drain_server: &server
        type: str
        default: "{{ inventory_hostname }}"
        description: The inventory name of a server. The playbooks take the first of C(gpufleet_servers) that answers.
      node_drain_state:
        type: str
        choices: [paused, resumed]
        default: paused
        description: Whether to place the hold or to lift it.
      node_drain_holder:
        type: str
        choices: [admin, owner, upgrade, mode-switch]
        default: admin
        description: Whose hold it is.
      node_drain_reason:
        type: raw
        default: ""
        description: One line that is shown with the hold. Every node can read it.
      node_drain_wait:
        type: bool
        default: false
        description: After pausing, wait until the nodes are empty.
      node_drain_evict:
        type: bool
        default: false
        description: After pausing, evict all work, honouring disruption budgets, and wait.
      node_drain_stop_vms:
        type: bool
        default: false
        description: In an eviction, shut down the VMs that insist on a migration and cannot have one.
      node_drain_timeout:
        type: int
        default: 300
        description: How many seconds a node may take to become empty.
    examples: |
      - name: Empty the nodes of one rack
        hosts: rack_3
        become: true
        roles:
          - role: gpufleet.core.node_drain
            node_drain_server: hub
            node_drain_reason: New power supplies
            node_drain_evict: true
  status:
    short_description: Show the status of nodes
    description:
      - Prints a line for each host, and changes nothing.
    options:
      node_drain_server: *server
    examples: |
      - name: Show the status of one rack
        hosts: rack_3
        become: true
        tasks:
          - name: Show it
            ansible.builtin.import_role:
              name: gpufleet.core.node_drain
              tasks_from: status
            vars:
              node_drain_server: hub
