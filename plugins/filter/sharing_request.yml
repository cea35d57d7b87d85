---
DOCUMENTATION:
  name: sharing_request
  short_description: Merge and check what a play's hosts say about sharing
  description: Reads the files that they name, and finds fleet-wide settings on which they disagree.
  author: The gpufleet authors
  options:
    _input:
      description: For each host the role's C(gpu_sharing_options), or at least its name as C(host), its inventory's
        C(folder), and its C(fleet) and C(own) settings.
      type: list
      elements: dict
      required: true

EXAMPLES: |
  request: "{{ [{'host': 'gpu-1', 'folder': '.', 'fleet': {'default_time_slicing': 4},
                 'own': {'time_slicing': none, 'mig': none}}] | gpufleet.core.sharing_request }}"

RETURN:
  _value:
    description: C(options) for M(gpufleet.core.gpu_sharing), empty if nothing is asked for, and C(problems).
    type: dict
