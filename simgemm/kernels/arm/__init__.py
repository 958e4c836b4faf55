"""Kernels for Arm's Scalable Matrix Extension."""
