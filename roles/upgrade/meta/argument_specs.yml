---
argument_specs:
  main:
    short_description: Upgrade the driver, k3s, KubeVirt and gpufleet, a few nodes at a time
    description:
      - It is the steps of the playbook C(upgrade), which gives them their order. By itself the role only makes and
        shows the plan. The versions are those that the other roles' variables ask for.
      - For a new driver or a new minor version of k3s, the playbook lets a node's jobs end and evicts its other work.
        It restarts k3s and gpufleet's services. It reboots only with C(gpufleet_allow_reboot), and never a lent machine.
      - A node that fails goes back by itself where it can. To undo a driver later, ask for the old one with
        C(upgrade_allow_driver_downgrade). k3s, KubeVirt and gpufleet cannot be downgraded.
      - The playbook goes on with C(tasks_from=snapshot), C(tasks_from=batch) and C(tasks_from=finish). The results are
        C(upgrade_plan) and C(upgrade_outcomes) on C(localhost), and at the end C(upgrade_rollout), the report.
      - The playbook C(maintain) has the same steps and limits, and begins with C(tasks_from=maintain).
    options:
      upgrade_servers:
        type: list
        elements: str
        default: "{{ groups['gpufleet_servers'] | default([inventory_hostname]) }}"
        description: The inventory names of the servers. The first one holds, drains and checks the nodes.
      upgrade_max_unavailable:
        type: raw
        default: 1
        description: How many nodes the rollout may hold at once, as a number or as a share such as C(10%).
      upgrade_max_failures:
        type: int
        default: 0
        description: How many nodes may fail before it stops. A server or a canary that fails always stops it.
      upgrade_job_timeout:
        type: int
        default: 1800
        description: How many seconds a held node's jobs get to end before they are evicted. Services are not waited for.
      upgrade_drain_timeout:
        type: int
        default: 600
        description: How many seconds a node may take to become empty, from the first eviction.
      upgrade_stop_vms:
        type: bool
        default: false
        description: Whether to shut down VMs that cannot migrate. Otherwise their node counts as failed, unchanged.
      upgrade_timeout:
        type: int
        default: 300
        description: How many seconds k3s, the cards and the probe pod may each take.
      upgrade_probe_image:
        type: str
        default: docker.io/library/debian:13-slim
        description: Any image with glibc and sh. If empty, the gate runs no pod.
      upgrade_allow_driver_downgrade:
        type: bool
        default: false
        description: Whether a driver may be replaced by an older one.
    examples: |
      - name: Show what driver 620 would mean for each node
        hosts: gpufleet_servers:gpufleet_nodes
        become: true
        vars:
          nvidia_driver_branch: 620
        roles:
          - role: gpufleet.core.upgrade
