---
__preflight_surveys: >-
  {{ dict(ansible_play_batch | zip(ansible_play_batch | map('extract', hostvars, '__preflight_survey'))) }}
