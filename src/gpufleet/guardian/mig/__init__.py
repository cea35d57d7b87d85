"""Changes a card's MIG mode and instances."""
