"""The parts of kernels whose computing threads also copy: `multistage`, `gemv` and `triton-pointer`."""
