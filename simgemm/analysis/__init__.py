"""Figures read from a trace: how busy each pipe was, and where the time went."""
