---
argument_specs:
  main:
    short_description: Run NVIDIA's GPU Operator on chosen nodes
    description:
      - On a host whose backend is C(operator) it removes the guardian and lets k3s use NVIDIA's container runtime. In
        the cluster it has k3s install the operator's chart, and keeps the operator off every other node. The chart's
        settings are taken from the play's first host.
      - A change of backend restarts the host's k3s. It is refused while a pod has one of its cards.
      - To undo it, set the backend to C(guardian) and run C(site). The operator goes with its last node.
      - Its result is C(gpu_operator_node), from M(gpufleet.core.gpu_backend).
      - C(tasks_from=settings) runs nothing, and gives its defaults and C(gpu_operator_survey), for M(gpufleet.core.survey).
    options:
      gpu_operator_backend:
        type: raw
        default: "{{ gpufleet_gpu_backend | default('guardian') }}"
        description: Which device plugin serves this host, C(guardian) or C(operator). A lent one keeps the guardian.
      gpu_operator_server:
        type: str
        default: "{{ groups['gpufleet_servers'] | default([]) | first | default('') }}"
        description: The inventory name of a server.
      gpu_operator_repository:
        type: raw
        default: https://helm.ngc.nvidia.com/nvidia
        description: The Helm repository, or a mirror of it that needs no login.
      gpu_operator_version:
        type: raw
        default: v26.7.0
        description: The chart's version.
      gpu_operator_values:
        type: dict
        default: {}
        description: Further values for the chart, such as the images' registry. One that gpufleet sets is refused.
      gpu_operator_timeout:
        type: int
        default: 900
        description: How many seconds the operator may take to become ready, or to leave.
    examples: |
      - name: Give one rack to the GPU Operator
        hosts: rack_3
        become: true
        roles:
          - role: gpufleet.core.gpu_operator
            gpu_operator_backend: operator
