"""Moore Threads' kernels."""
