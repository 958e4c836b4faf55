"""The parts of kernels whose computing threads also copy: `multistage` and `triton-pointer`."""
