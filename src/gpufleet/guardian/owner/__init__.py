"""What the owner has asked for: the policy, and the cards taken back."""
