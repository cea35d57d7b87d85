"""A machine's cards and buses, as its files show them."""
