"""Builders that write the papers' nets as prototxt."""
