"""Every launch of one step of a model, on one of the chips that share it."""
