"""The entry points: `simulate`, `estimate` and `matmul`, and the result that users hold."""
