"""Whole networks: their GEMMs, from a model's config or a table, and the time of all of them."""
