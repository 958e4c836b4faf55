"""What a kernel issues, and in what order. A program holds no times and does no arithmetic."""

from simgemm.program.agent import Agent
from simgemm.program.declarations import Declarations
from simgemm.program.functions import Function
from simgemm.program.index import Index
from simgemm.program.ops import Op, Ring, Semaphore, Slot
from simgemm.program.phase import AnyPhase, Phase
from simgemm.program.program import AnyProgram, Program
from simgemm.program.script import Script, Shape
from simgemm.program.tensors import Gather, Region, Tensor
from simgemm.program.tile import Tile
from simgemm.program.work import Items, TileGrid, Work, WorkList

__all__ = [
    "Agent",
    "AnyPhase",
    "AnyProgram",
    "Declarations",
    "Function",
    "Gather",
    "Index",
    "Items",
    "Op",
    "Phase",
    "Program",
    "Region",
    "Ring",
    "Script",
    "Semaphore",
    "Shape",
    "Slot",
    "Tensor",
    "Tile",
    "TileGrid",
    "Work",
    "WorkList",
]
