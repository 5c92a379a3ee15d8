"""The ssd family."""
