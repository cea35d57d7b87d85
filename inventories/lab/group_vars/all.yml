---
ansible_user: lab
ansible_ssh_args: >-
  -F {{ (lookup('ansible.builtin.env', 'GPUFLEET_LAB_DIR') or '/var/lib/gpufleet-lab') | quote }}/ssh_config
ansible_pipelining: true
ansible_python_interpreter: /usr/bin/python3
gpufleet_admin_key_dest: >-
  {{ lookup('ansible.builtin.env', 'GPUFLEET_LAB_DIR') or '/var/lib/gpufleet-lab' }}/{{ inventory_hostname }}.admin-key
backup_key_file: "{{ lookup('ansible.builtin.env', 'GPUFLEET_LAB_DIR') or '/var/lib/gpufleet-lab' }}/backup.key"

# The lab's hosts reach nothing but its mirror.
gpufleet_k3s_mirror: http://10.77.0.1/k3s
runtime_wheelhouse: http://10.77.0.1/wheels/
nvidia_driver_cuda_mirror: http://10.77.0.1/cuda
nvidia_driver_toolkit_mirror: http://10.77.0.1/toolkit
kubevirt_mirror: http://10.77.0.1/kubevirt
# The stand-in's manifest is not the one whose digest the role knows.
kubevirt_sha256: a7791bd678b251972942e9b4d089bfd506127edf1bd1193465fd385959066ee2

# The hosts share one bridge, and this machine's kernel may lack WireGuard.
gpufleet_flannel_backend: host-gw
gpufleet_allow_reboot: true
upgrade_probe_image: localhost/busybox:lab
# To save time. The tests that need it turn it on.
gpufleet_kubevirt: false
