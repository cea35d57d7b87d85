"""Installing the guardian, and reading what it reports."""
