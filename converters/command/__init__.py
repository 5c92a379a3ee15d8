"""What the command `prototxt2torch` does."""
