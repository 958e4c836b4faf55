"""Plumbing that knows nothing of chips: errors, files, tables, progress and workers."""
