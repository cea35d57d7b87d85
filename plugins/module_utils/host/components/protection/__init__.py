"""What keeps pods from taking over a node, and a lent machine its owner's."""
