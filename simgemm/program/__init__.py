"""What a kernel issues, and in what order. A program holds no times and does no arithmetic."""

from simgemm.program.index import Index
from simgemm.program.ops import Op, Ring, Semaphore, Slot, Tensor
from simgemm.program.phase import Phase
from simgemm.program.program import Program
from simgemm.program.tile import Agent, Tile
from simgemm.program.work import Items, TileGrid, Work, WorkList

__all__ = [
    "Agent",
    "Index",
    "Items",
    "Op",
    "Phase",
    "Program",
    "Ring",
    "Semaphore",
    "Slot",
    "Tensor",
    "Tile",
    "TileGrid",
    "Work",
    "WorkList",
]
