"""What the kernels for Ascend's cube cores share."""
