"""Stand-ins for KubeVirt's operator, API and handler, after its v1.9 source. They run no virtual machine."""
