---
__cluster_info_items: "{{ __cluster_info_asked['results'] | default([]) }}"
# A survey has the module's result one level down.
__cluster_info_answers: >-
  {{ __cluster_info_items | zip(__cluster_info_items | map(attribute='found.k3s_cluster_info', default={})) | map('combine') | list }}
__cluster_info_best: "{{ (__cluster_info_answers | selectattr('cluster.version', 'defined') | list + __cluster_info_answers + [{}]) | first }}"
cluster_info_server: "{{ __cluster_info_best['__cluster_info_candidate'] | default(cluster_info_candidates | first | default('')) }}"
cluster_info_result: "{{ __cluster_info_best['cluster'] | default({'error': cluster_info_server ~ ' does not answer'}) }}"
