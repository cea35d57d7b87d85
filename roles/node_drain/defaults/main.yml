---
node_drain_server: "{{ inventory_hostname }}"
node_drain_state: paused
node_drain_holder: admin
node_drain_reason: ""
node_drain_wait: false
node_drain_evict: false
node_drain_stop_vms: false
node_drain_timeout: 300
