"""Vendors' own interfaces: PTO's sample files and the profilers' command lines."""
