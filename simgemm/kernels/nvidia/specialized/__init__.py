"""The parts of the kernel `warp-specialized`."""
