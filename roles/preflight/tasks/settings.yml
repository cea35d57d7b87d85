---
- name: Read the runtime role's settings
  ansible.builtin.import_role: {name: gpufleet.core.runtime, tasks_from: settings, public: true}

- name: Read the nvidia_driver role's settings
  ansible.builtin.import_role: {name: gpufleet.core.nvidia_driver, tasks_from: settings, public: true}

- name: Read the k3s role's settings
  ansible.builtin.import_role: {name: gpufleet.core.k3s, tasks_from: settings, public: true}

- name: Read the hub role's settings
  ansible.builtin.import_role: {name: gpufleet.core.hub, tasks_from: settings, public: true}

- name: Read the tunnel role's settings
  ansible.builtin.import_role: {name: gpufleet.core.tunnel, tasks_from: settings, public: true}
