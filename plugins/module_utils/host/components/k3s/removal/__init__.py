"""Taking k3s off a machine: its work, its containers, its network and its tenants' volumes."""
