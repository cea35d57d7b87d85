---
# Once scripts/demo has led the loopback to the hub, keys and links name that address, and no later run undoes it.
hub_addresses: >-
  {{ lookup('ansible.builtin.file', (lookup('ansible.builtin.env', 'GPUFLEET_LAB_DIR') or '/var/lib/gpufleet-lab')
  ~ '/hosts/' ~ inventory_hostname ~ '/loopback', errors='ignore') | default('', true) | split }}
