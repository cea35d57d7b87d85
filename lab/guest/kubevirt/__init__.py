"""Stand-ins for KubeVirt's operator and handler, after its v1.9 source. They run no virtual machine."""
