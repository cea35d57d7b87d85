---
argument_specs:
  main:
    short_description: Report every problem before anything changes
    description:
      - Checks the machine and the settings of the C(runtime), C(nvidia_driver) and C(k3s) roles. A host with problems
        fails with all of them, each with its fix, and the other hosts go on.
      - It changes and interrupts nothing.
      - C(tasks_from=settings) runs nothing, and gives its defaults and C(preflight_survey), for M(gpufleet.core.survey).
    examples: |
      - name: Check the machines
        hosts: hub:workers
        become: true
        vars:
          k3s_servers: [hub]
        roles:
          - role: gpufleet.core.preflight
            preflight_gpu_node: "{{ 'workers' in group_names }}"
    options:
      preflight_gpu_node:
        type: bool
        default: true
        description: Whether the host must have an NVIDIA card. The playbooks use the group C(gpufleet_nodes).
      preflight_cluster_hosts:
        type: list
        elements: str
        default: "{{ ansible_play_hosts_all }}"
        description: All machines of the cluster. With one, no port needs to be open. With none, the cluster is not known
          yet, and problems that depend on its network are warnings.
      preflight_min_disk_gib:
        type: int
        default: 10
        description: The free space that a new node needs under C(/var/lib/rancher).
      preflight_max_clock_skew:
        type: int
        default: 60
        description: Seconds by which a clock may differ from the first server's, or without one in the run, from the
          controller's.
      preflight_ignore:
        type: list
        elements: str
        default: []
        description: Codes of problems that only give a warning, such as C(firewall), C(busy_port), C(low_disk),
          C(clock_skew), C(network_overlap) or C(unknown_setting).
      preflight_skip:
        type: list
        elements: str
        default: []
        description: Codes of problems that do not apply to what follows in the play, and give no warning either.
