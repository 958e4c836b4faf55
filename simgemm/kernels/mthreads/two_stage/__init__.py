"""The parts of the kernel `mutlass-two-stage`."""
