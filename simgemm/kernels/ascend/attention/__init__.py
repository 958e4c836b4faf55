"""The parts of CATLASS's attention kernels, across the cube and vector cores."""
