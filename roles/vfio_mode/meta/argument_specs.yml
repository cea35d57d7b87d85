---
argument_specs:
  main:
    short_description: Give cards to virtual machines or to containers
    description:
      - Binds cards to vfio-pci, or gives them back to the NVIDIA driver, now and at each boot. By default it keeps
        each card's mode, finishes an interrupted switch, and describes the cards on the Node.
      - It writes C(gpufleet-passthrough.service). The first switch adds C(gpufleet-vfio.service), its script
        C(/etc/gpufleet/vfio-boot.sh), and a drop-in for each service that opens cards.
        C(gpufleet-vm-cards.service) runs while a card is in vfio mode or on demand.
      - A switch keeps new work off the node, and restarts the guardian and NVIDIA's daemons.
        Jobs and VMs on other cards go on. It refuses a card that is in use, and never ends the owner's processes.
      - To undo it, run it with C(vfio_mode_state=nvidia), or run the C(uninstall) playbook.
      - C(tasks_from=settings) runs nothing, and gives its defaults and C(vfio_mode_survey), for M(gpufleet.core.survey).
    options:
      vfio_mode_state:
        type: str
        default: keep
        description: >-
          C(nvidia), C(vfio), C(auto) to let the cluster switch the cards on demand, or C(keep) for what each card was
          last given. On a lent machine only its owner can choose C(auto).
      vfio_mode_gpus:
        type: raw
        default: []
        description: Cards by PCI address in quotes, by UUID, or by index in bus order. If empty, every NVIDIA card.
      vfio_mode_allow_display:
        type: bool
        default: false
        description: Consent to taking the card that drives the display.
      vfio_mode_allow_other_devices:
        type: bool
        default: false
        description: Accept the address of a device that is no NVIDIA card.
      vfio_mode_wait:
        type: bool
        default: false
        description: Wait for the cluster's work on these cards to end.
      vfio_mode_evict:
        type: bool
        default: false
        description: Evict the pods on these cards, honouring disruption budgets, and shut down the VMs.
      vfio_mode_timeout:
        type: int
        default: 0
        description: How many seconds that work has. 0 means 300 for an eviction, and 3600 for a wait.
      vfio_mode_override_owner:
        type: bool
        default: "{{ vfio_mode_asked_for }}"
        description: Also switch cards whose mode was chosen on the machine. By default only the C(gpu_mode) playbook does.
      vfio_mode_asked_for:
        type: bool
        default: false
        description: Whether the switch is what the run is for, as in the C(gpu_mode) playbook.
      vfio_mode_joining:
        type: bool
        default: false
        description: Whether the machine joins the cluster earlier in the run, which check mode cannot see.
    examples: |
      - name: Give each workstation's second card to virtual machines
        hosts: workstations
        become: true
        roles:
          - role: gpufleet.core.vfio_mode
            vfio_mode_state: vfio
            vfio_mode_gpus: ["0000:61:00.0"]
            vfio_mode_wait: true
