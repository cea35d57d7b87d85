---
runtime_python: ""
runtime_python_mirror: https://github.com/astral-sh/python-build-standalone/releases/download
runtime_python_sha256: ""
runtime_index_url: ""
runtime_wheelhouse: ""
runtime_proxy: "{{ gpufleet_proxy | default(none) }}"
runtime_no_proxy: "{{ gpufleet_no_proxy | default(none) }}"
