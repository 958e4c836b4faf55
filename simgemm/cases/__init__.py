"""From flags, files or keywords to a checked case and its program."""
