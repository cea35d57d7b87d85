"""What keeps an owner, who is root on their machine, from gaining anything by it."""
