"""What all commands share: access, output and prompts."""
