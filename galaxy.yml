---
namespace: gpufleet
name: core
version: 0.2.0
readme: README.md
authors:
  - The gpufleet authors
description: Turn Linux machines with NVIDIA GPUs into one shared k3s cluster
license:
  - Apache-2.0
tags: [linux, infrastructure, kubernetes, gpu, nvidia]
dependencies: {}
build_ignore:
  # What a used checkout gathers. The build does not read .gitignore.
  - ".*"
  - "*/.*"
  - "*~"
  - "*.kubeconfig*"
  - "*.log"
  - "*.tar.gz"
  - "*.whl"
  - build
  - dist
  - venv
  # What only development needs. src stays: the runtime role sends it to the hosts.
  - benchmarks
  - extensions
  - hatch_build.py
  - inventories/lab
  - lab
  - pyproject.toml
  - requirements-dev.txt
  - scripts
  - tests
  - tools
