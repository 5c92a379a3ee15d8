"""Data sets in one form, whatever their layout on disk."""
