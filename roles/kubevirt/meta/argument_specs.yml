---
argument_specs:
  main:
    short_description: Run virtual machines in the cluster
    description:
      - Installs or upgrades KubeVirt's operator and a KubeVirt resource, permits the fleet's card models, and waits
        until KubeVirt is deployed. Its control components run on the servers, and a privileged handler on every node.
        A lent node has one only while it has a card in vfio mode.
      - An upgrade restarts those components, and leaves running VMs alone. A node that is down holds up nothing.
      - To undo it, run it with C(kubevirt_state=absent), which is refused while any VM is defined, and then set
        C(gpufleet_kubevirt=false).
      - C(tasks_from=settings) runs nothing, and gives C(kubevirt_options), its settings as the module takes them, and
        C(kubevirt_off), whether C(kubevirt_enabled) says no.
      - C(kubevirt_survey), which that gives too, is its entry for M(gpufleet.core.survey).
    options:
      kubevirt_enabled:
        type: bool
        default: "{{ gpufleet_kubevirt | default(none) }}"
        description: False on the first server leaves KubeVirt out, and removes nothing. False on another host keeps the
          handler off that node until it is set to true. Unset, KubeVirt is installed and each node keeps its choice.
      kubevirt_server:
        type: str
        default: "{{ (groups['gpufleet_servers'] | default([]) + [''])[0] }}"
        description: The inventory name of the server that does the work. It is empty in an owner's install.
      kubevirt_state:
        type: str
        choices: [present, absent]
        default: present
        description: Whether the cluster should have KubeVirt.
      kubevirt_version:
        type: raw
        default: v1.9.0
        description: The release. It can rise by one minor version at a time, and never fall.
      kubevirt_allow_upgrade:
        type: bool
        default: false
        description: Whether an installed KubeVirt follows C(kubevirt_version). The C(upgrade) playbook sets it, after
          its snapshot.
      kubevirt_mirror:
        type: str
        default: https://github.com/kubevirt/kubevirt/releases/download
        description: Where the server finds C(VERSION/kubevirt-operator.yaml).
      kubevirt_sha256:
        type: raw
        default: ""
        description: That file's digest. Needed for any version but the default.
      kubevirt_registry:
        type: str
        default: ""
        description: What takes the place of C(quay.io/kubevirt) in the images' names.
      kubevirt_spec:
        type: dict
        default: {}
        description: Further fields for the C(spec) of the KubeVirt resource. Tolerations are added to gpufleet's.
      kubevirt_timeout:
        type: int
        default: 900
        description: How many seconds each wait may take.
      kubevirt_wait:
        type: bool
        default: true
        description: If false, KubeVirt comes up while the play goes on, and C(tasks_from=wait) must follow. C(site) does that.
    examples: |
      - name: Install KubeVirt from a local registry
        hosts: gpufleet_servers
        become: true
        roles:
          - role: gpufleet.core.kubevirt
            kubevirt_registry: registry.example.org/kubevirt
