"""Kernels for any chip."""
