---
preflight_gpu_node: true
preflight_cluster_hosts: "{{ ansible_play_hosts_all }}"
preflight_min_disk_gib: 10
preflight_max_clock_skew: 60
preflight_ignore: []
preflight_skip: []
