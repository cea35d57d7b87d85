---
# Only a play that can reach a server can grant these.
__node_registration_wanted:
  owner: "{{ node_registration_owner }}"
  lent: "{{ node_registration_lent }}"
  variables: "{{ node_registration_variables }}"
__node_registration_minting: "{{ k3s_servers | length > 0 and not node_registration_token }}"

# In the run that starts the hub, the first server has described the cluster without it.
__node_registration_hub: >-
  {{ hostvars[__k3s_first_server]['__hub_started']['hub'] | default(__k3s_cluster['hub'] | default({})) }}
