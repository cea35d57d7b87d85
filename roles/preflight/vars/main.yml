---
__preflight_first_server: "{{ k3s_servers | first | default('') }}"
__preflight_surveys: >-
  {{ dict(ansible_play_batch | zip(ansible_play_batch | map('extract', hostvars, '__preflight_survey'))) }}

# After a restore in check mode, the servers still lack the data that it would have given them.
__preflight_passed_over: >-
  {{ ['earlier_cluster', 'data_missing', 'second_cluster']
  if ansible_check_mode and hostvars[__preflight_first_server]['k3s_restored'] | default(false) else preflight_skip }}
__preflight_founding: >-
  {{ __preflight_first_server in ansible_play_batch and 'earlier_cluster' not in __preflight_passed_over
  and hostvars[__preflight_first_server]['__preflight_survey']['founds_unasked'] }}
__preflight_left_out: >-
  {{ (k3s_servers + preflight_cluster_hosts) | unique | select('in', groups['all']) | reject('in', ansible_play_hosts_all) | list }}
__preflight_joined_elsewhere: >-
  {{ __preflight_others['results'] | default([]) | selectattr('node_name', 'defined') | selectattr('node_name', 'ne', '')
  | map(attribute='__preflight_other') | list }}

__preflight_options: >-
  {{ dict(
    runtime=runtime_options,
    hub_port=hub_port,
    tunnel_port=tunnel_port,
    remote_admin=tunnel_remote_admin,
    gpu_node=preflight_gpu_node,
    alone=preflight_cluster_hosts | length < 2,
    cluster_known=preflight_cluster_hosts | length > 0,
    min_disk_gib=preflight_min_disk_gib,
    admin_key_file=hub_admin_key_dest,
    kubeconfig_file=k3s_kubeconfig_dest,
  ) }}

# A survey takes k3s' options from that role's entry, and leaves the driver to its own.
preflight_survey:
  preflight_info: "{{ __preflight_options }}"
