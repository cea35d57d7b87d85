---
__node_registration_servers: "{{ k3s_servers | default([inventory_hostname]) }}"
__node_registration_name: "{{ k3s_node_name | default(gpufleet_node_name) | default('') }}"
__node_registration_options: >-
  {{ dict(
    token=node_registration_token,
    owner=node_registration_owner if __node_registration_minting else '',
    lent=node_registration_lent if __node_registration_minting else '',
    variables=node_registration_variables if __node_registration_minting else '',
    cluster=node_registration_cluster or cluster_info_result,
    node_name=__node_registration_name,
    allow_rejoin=node_registration_allow_rejoin,
    role='server' if inventory_hostname in __node_registration_servers else 'agent',
    first=[inventory_hostname] == __node_registration_servers[:1],
    hub_port=hub_port,
  ) }}

# Only a play that can reach a server can grant these.
__node_registration_wanted:
  owner: "{{ node_registration_owner }}"
  lent: "{{ node_registration_lent }}"
  variables: "{{ node_registration_variables }}"
__node_registration_minting: "{{ __node_registration_servers | length > 0 and not node_registration_token }}"

node_registration_survey:
  node_registration: "{{ __node_registration_options }}"
