"""Kernels that users write: the checks that they get, and messages that point at their lines."""
