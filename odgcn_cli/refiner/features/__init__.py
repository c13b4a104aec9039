"""What the trees read."""
