---
namespace: gpufleet
name: core
version: 0.1.0
readme: README.md
authors:
  - The gpufleet authors
description: Turn Linux machines with NVIDIA GPUs into one shared k3s cluster
license:
  - Apache-2.0
tags: [linux, infrastructure, kubernetes, gpu, nvidia]
dependencies: {}
build_ignore:
  - ".*"
  - "*.tar.gz"
  - benchmarks
  - build
  - dist
  - extensions
  - hatch_build.py
  - inventories/lab
  - lab
  - pyproject.toml
  - requirements-dev.txt
  - scripts
  - tests
