"""The parts of MUTLASS's attention kernels for MP31."""
