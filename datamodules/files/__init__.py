"""What the columns of a user's tables are, and how they become tensors."""
