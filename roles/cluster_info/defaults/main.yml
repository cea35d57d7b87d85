---
cluster_info_candidates: "{{ k3s_servers | default([inventory_hostname]) }}"
