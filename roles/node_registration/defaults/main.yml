---
node_registration_token: "{{ gpufleet_token | default('') }}"
node_registration_owner: "{{ gpufleet_owner | default('') }}"
node_registration_lent: "{{ gpufleet_lent | default('') }}"
node_registration_variables: ""
