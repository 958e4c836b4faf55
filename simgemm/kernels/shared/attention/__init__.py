"""The parts of every attention kernel: its work table, the online softmax, and combining split keys."""
