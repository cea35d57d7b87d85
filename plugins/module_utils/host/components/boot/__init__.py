"""The kernel's command line, and the boot loaders that hold it."""
