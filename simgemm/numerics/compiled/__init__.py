"""The numba twins of the rules. Only a run that computes values imports them.

numba renews its cache when a function's own file changes. After editing jit.py, delete __pycache__ here.
"""
