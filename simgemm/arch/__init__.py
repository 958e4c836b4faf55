"""A chip as data: its cores, their pipes and buffers, and the memory that they share."""

from simgemm.arch.loading import load_arch, with_changes
from simgemm.arch.schema import Arch, Level, Pipe

__all__ = ["Arch", "Level", "Pipe", "load_arch", "with_changes"]
