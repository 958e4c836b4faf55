"""The arrays of a pass over memory, and its reference."""
