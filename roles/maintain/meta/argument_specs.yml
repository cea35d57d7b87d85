---
argument_specs:
  main:
    short_description: Patch the operating system, or run tasks of your own, a few nodes at a time
    description:
      - It says what the playbook C(maintain) does on each machine. The hold, the drain, the canary, the gate and their
        limits are those of the role C(upgrade). By itself the role checks your tasks and looks at the machine.
      - The playbook evicts each node's work. It reboots only with consent, never a lent machine, and never into a
        kernel that lacks NVIDIA's module.
      - Nothing is taken back. A node that fails stays held until a later run gets it through the gate.
      - The result is C(maintain_survey). C(tasks_from=settings) gives C(maintain_options), and C(tasks_from=change)
        upgrades the packages and runs the tasks, with no hold.
    options:
      maintain_packages:
        type: raw
        default: []
        description: The installed packages to upgrade, as C(all) or as names with wildcards. NVIDIA's stay as they are.
      maintain_tasks:
        type: str
        default: ""
        description: A file of tasks to run as root after the packages. A relative path starts where Ansible was started.
      maintain_name:
        type: str
        default: ""
        description: A name for this maintenance. A machine that has passed under it gets no tasks or forced reboot again.
      maintain_reboot:
        type: str
        choices: [if_needed, always]
        default: if_needed
        description: When a node is rebooted. Either needs C(maintain_allow_reboot).
      maintain_allow_reboot:
        type: bool
        default: "{{ gpufleet_allow_reboot | default(false) }}"
        description: Whether machines that are not lent may be rebooted.
      maintain_reboot_timeout:
        type: int
        default: 900
        description: How many seconds a machine may take to come back.
    examples: |
      - name: Find the packages that each machine is due
        hosts: gpufleet_servers:gpufleet_nodes
        become: true
        roles:
          - role: gpufleet.core.maintain
            maintain_packages: all
