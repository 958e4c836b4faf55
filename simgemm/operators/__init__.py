"""The work to be done, apart from any chip or schedule."""
