"""What an op costs on its pipe and on each level of memory, and how far down its bytes go."""
