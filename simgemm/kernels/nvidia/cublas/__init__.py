"""The kernel, tiling and split of k that PyTorch gets from cuBLAS on Hopper, by a learned rule."""
