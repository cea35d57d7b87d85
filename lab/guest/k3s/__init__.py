"""A stand-in for the k3s binary: k3s' settings, tokens, paths and join protocol around real Kubernetes."""
