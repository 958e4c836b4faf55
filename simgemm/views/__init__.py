"""Readers of a result, one for each way of showing it."""
