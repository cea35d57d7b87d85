---
__node_drain_names: "{{ ansible_play_batch | map('extract', hostvars, '__node_drain_name') | select('defined') | select | list }}"
