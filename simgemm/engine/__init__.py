"""Gives each op of a program its times, with simpy. It knows no chip or kernel by name."""

from simgemm.engine.running import run_program, time_body

__all__ = ["run_program", "time_body"]
