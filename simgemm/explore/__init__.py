"""What-if questions, each answered by simulating many cases: compare, sweep, tune and whole workloads."""
