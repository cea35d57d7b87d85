"""What a node and the cluster tell each other of cards' modes."""
