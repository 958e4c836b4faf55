"""Which of a processor's caches holds a panel."""

from simgemm.arch import Arch


def last_cache(arch: Arch) -> str:
    """The level in which a block's panels stay: the furthest cache, or main memory if there is none."""
    caches = [name for name, level in arch.memory.items() if level.capacity_bytes]
    return (caches or list(arch.memory))[-1]


def level_holding(arch: Arch, size_bytes: float) -> str:
    """The nearest level with room for so much."""
    for name, level in arch.memory.items():
        if level.capacity_bytes * level.usable_share >= size_bytes:
            return name
    return list(arch.memory)[-1]
