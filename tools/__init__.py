"""Programs for developing gpufleet. They are not shipped."""
