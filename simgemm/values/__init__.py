"""Runs a program's ops through real slot contents. It knows no chip or kernel by name."""
