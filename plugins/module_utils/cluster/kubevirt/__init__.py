"""KubeVirt in the cluster: its operator, our resource, and the cards that VMs may ask for."""
