"""What keeps a lent machine its owner's."""
