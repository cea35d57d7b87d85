---
__runtime_options:
  python: "{{ runtime_python }}"
  python_mirror: "{{ runtime_python_mirror }}"
  python_sha256: "{{ runtime_python_sha256 }}"
  index_url: "{{ runtime_index_url }}"
  wheelhouse: "{{ runtime_wheelhouse }}"
