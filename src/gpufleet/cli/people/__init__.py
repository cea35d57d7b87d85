"""The commands for users and their logins."""
