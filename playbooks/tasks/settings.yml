---
# These run nothing.
- name: Read the settings of preflight and of the roles that it checks
  ansible.builtin.import_role: {name: gpufleet.core.preflight, tasks_from: settings, public: true}

- name: Read the iommu_check role's settings
  ansible.builtin.import_role: {name: gpufleet.core.iommu_check, tasks_from: settings, public: true}

- name: Read the owner_protection role's settings
  ansible.builtin.import_role: {name: gpufleet.core.owner_protection, tasks_from: settings, public: true}

- name: Read the node_registration role's settings
  ansible.builtin.import_role: {name: gpufleet.core.node_registration, tasks_from: settings, public: true}

- name: Read the gpu_operator role's settings
  ansible.builtin.import_role: {name: gpufleet.core.gpu_operator, tasks_from: settings, public: true}

- name: Read the gpu_guardian role's settings
  ansible.builtin.import_role: {name: gpufleet.core.gpu_guardian, tasks_from: settings, public: true}

- name: Read the vfio_mode role's settings
  ansible.builtin.import_role: {name: gpufleet.core.vfio_mode, tasks_from: settings, public: true}

- name: Read the kubevirt role's settings
  ansible.builtin.import_role: {name: gpufleet.core.kubevirt, tasks_from: settings, public: true}

- name: Read the gpu_sharing role's settings
  ansible.builtin.import_role: {name: gpufleet.core.gpu_sharing, tasks_from: settings, public: true}
