"""Taking gpufleet off a machine. Every step can be repeated, so a run that was killed is simply run again."""
