"""The parts of the kernel `kupl-mma`, for Arm SME."""
