---
upgrade_servers: "{{ groups['gpufleet_servers'] | default([inventory_hostname]) }}"
upgrade_max_unavailable: 1
upgrade_max_failures: 0
upgrade_job_timeout: 1800
upgrade_drain_timeout: 600
upgrade_stop_vms: false
upgrade_timeout: 300
upgrade_probe_image: docker.io/library/debian:13-slim
upgrade_allow_driver_downgrade: false
