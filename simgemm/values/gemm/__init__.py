"""A GEMM's arrays and its float64 reference."""
