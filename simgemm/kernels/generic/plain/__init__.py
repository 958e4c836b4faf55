"""The parts of the kernel `simple`."""
