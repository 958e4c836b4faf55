"""One module for each command. Each has a `register(app)`."""
