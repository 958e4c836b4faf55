"""Gives each op of a program its times. It knows no chip, kernel or operator by name."""

from simgemm.engine.running import run_program, time_alone

__all__ = ["run_program", "time_alone"]
