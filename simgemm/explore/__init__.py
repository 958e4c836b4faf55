"""What-if questions, each answered by simulating many cases: compare, sweep and tune."""
