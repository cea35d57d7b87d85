"""How cards are cut: time-slicing and MIG."""
