"""Plans, the manifest, and the files, packages and units that they change."""
