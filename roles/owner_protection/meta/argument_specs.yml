---
argument_specs:
  main:
    short_description: Keep a lent machine its owner's
    description:
      - Keeps CPUs, memory and disk back from pods, and keeps pods away from the machine's services and networks. The
        playbooks run it where C(gpufleet_lent) is true, after the runtime role and before the k3s role.
      - It adds C(gpufleet-protection.service), the nftables table C(inet gpufleet), and a drop-in each for k3s' unit and
        settings. It installs nftables if that is missing. Swap, Docker and the machine's own firewall are left alone.
      - A changed share makes the k3s role restart k3s. Running pods carry on, unless they no longer fit.
      - An empty variable keeps its earlier value, and C(auto) goes back to the default. What the owner chose with
        C(gpufleet node protect) wins.
      - To undo it, run the C(uninstall) playbook.
      - Its result is C(owner_protection_result), from M(gpufleet.core.owner_protection).
      - C(tasks_from=settings) runs nothing, and gives its defaults and C(owner_protection_survey), for M(gpufleet.core.survey).
    options:
      owner_protection_cpus:
        type: raw
        default: ""
        description: How many CPUs no pod runs on. At first a quarter, and at most 8.
      owner_protection_memory:
        type: raw
        default: ""
        description: How much memory the pods together cannot take, such as C(8G). At first a quarter, and at most 32G.
      owner_protection_disk:
        type: raw
        default: ""
        description: >-
          The free space below which pods are evicted. At first the least of a tenth of the disk, 50G, and half of what
          is free.
      owner_protection_allow:
        type: raw
        default: ""
        description: Addresses or ranges that pods may reach after all, such as a file server's. C(none) empties the list.
      owner_protection_block:
        type: raw
        default: ""
        description: Further addresses or ranges that pods may not reach. C(none) empties the list.
      owner_protection_cluster_cidr:
        type: raw
        default: "{{ gpufleet_cluster_cidr | default('10.42.0.0/16') }}"
        description: The cluster's pod ranges.
      owner_protection_service_cidr:
        type: raw
        default: "{{ gpufleet_service_cidr | default('10.43.0.0/16') }}"
        description: The cluster's Service ranges.
      owner_protection_chooser:
        type: str
        choices: [role, owner]
        default: role
        description: Whose choices these are. C(gpufleet node install) sets it to C(owner).
    examples: |
      - name: Keep 4 CPUs and 16 GiB for the owner
        hosts: workstations
        become: true
        roles:
          - role: gpufleet.core.runtime
          - role: gpufleet.core.owner_protection
            owner_protection_cpus: 4
            owner_protection_memory: 16G
