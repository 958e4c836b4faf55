"""What a run costs in energy, from the work that it did and the arch's `[power]` table."""

from collections import defaultdict
from math import prod
from typing import NamedTuple

from simgemm.arch.schema import Power
from simgemm.engine.trace import Trace

IDLE, CLOCKS = "idle", "clocks"
_UJ_PER_PJ = 1e-6


class Work(NamedTuple):
    """One run's demands at the rated voltage, apart from how long it takes."""

    power: Power
    cores: int
    on_chip_uj: dict[str, float]
    """By pipe, buffer and level. These share the cores' voltage."""
    fixed_uj: dict[str, float]
    """The main memory's, which has a voltage of its own."""

    def parts_uj(self, time_us: float, clock_mhz: float, set_clock_mhz: float) -> dict[str, float]:
        """The voltage follows the clock that the governor sets, which a load may drag the real one below."""
        power = self.power
        scale = (set_clock_mhz / power.rated_clock_mhz) ** power.voltage_exponent
        clocks_uj = power.pj_per_core_cycle * self.cores * clock_mhz * time_us * _UJ_PER_PJ
        scaled = {name: uj * scale for name, uj in {**self.on_chip_uj, CLOCKS: clocks_uj}.items()}
        return scaled | self.fixed_uj | {IDLE: power.idle_w * time_us}


def work_of(trace: Trace) -> Work | None:
    """None if the arch has no figures, or none for a type that the run multiplies."""
    program, arch = trace.program, trace.program.arch
    if (power := arch.power) is None:
        return None
    pj: defaultdict[str, float] = defaultdict(float)
    for phase in program.phases:
        for op, runs in phase.op_runs.items():
            if op.kind == "mma":
                if (dtype := op.reads[0].ring.format.name) not in power.pj_per_mac:
                    return None
                # Padding is zeros, which switch next to nothing.
                pj[op.pipe] += runs * prod(op.product_size(op.inside)) * power.pj_per_mac[dtype]
            elif op.kind == "vector" and op.writes:
                elements = max(prod(slot.extent(op.inside)) for slot in (*op.reads, op.writes))
                pj[op.pipe] += runs * elements * op.passes * power.pj_per_element
    for name, each in power.pj_per_byte.items():
        pj[name] += trace.bytes_moved.get(name, 0) * each
    main = list(arch.memory)[-1]
    uj = {name: each * _UJ_PER_PJ for name, each in pj.items() if each}
    fixed_uj = {main: uj.pop(main)} if main in uj else {}
    return Work(power, arch.cores, uj, fixed_uj)


def top_clock_mhz(trace: Trace) -> float:
    """What the governor sets while the cap does not bind."""
    arch = trace.program.arch
    return arch.clock_mhz * (arch.power.set_clock_ratio if arch.power else 1)


def energy_parts_uj(trace: Trace) -> dict[str, float] | None:
    """The largest first."""
    if (work := work_of(trace)) is None:
        return None
    parts = work.parts_uj(trace.time_us, trace.clock_mhz, trace.capped_clock_mhz or top_clock_mhz(trace))
    return dict(sorted(parts.items(), key=lambda part: -part[1]))
