"""Each card's state, and what follows from it. Nothing here does input or output, or reads a clock."""
