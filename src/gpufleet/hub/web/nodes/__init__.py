"""A node's page and its dialogs."""
