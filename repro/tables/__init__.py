"""The papers' tables: their rows, the runner, and the pages."""
