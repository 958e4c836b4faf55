"""Measuring real devices, reading their profilers' files, fitting archs and reporting the error."""
