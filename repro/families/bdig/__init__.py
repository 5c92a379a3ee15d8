"""The bdig family."""
