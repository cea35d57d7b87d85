---
owner_protection_cpus: ""
owner_protection_memory: ""
owner_protection_disk: ""
owner_protection_allow: ""
owner_protection_block: ""
owner_protection_cluster_cidr: "{{ gpufleet_cluster_cidr | default('10.42.0.0/16') }}"
owner_protection_service_cidr: "{{ gpufleet_service_cidr | default('10.43.0.0/16') }}"
owner_protection_chooser: role
