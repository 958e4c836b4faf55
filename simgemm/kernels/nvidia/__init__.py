"""NVIDIA's kernels. MUTLASS builds the warp-specialized one for MP31 too."""
