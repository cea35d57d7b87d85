"""What hosts and the cluster share: the formats on a Node, and the ways to hold and drain it."""
