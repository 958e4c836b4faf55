"""A run's figures, worked out from the trace when first asked for."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from simgemm.analysis.causes import Breakdown, break_down
from simgemm.analysis.occupancy import PipeUse, pipe_uses
from simgemm.analysis.trust import Trust, trust_in
from simgemm.cases.case import Case
from simgemm.engine.energy import energy_parts_uj
from simgemm.engine.governor import sustained
from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array
from simgemm.support.errors import SimgemmError

if TYPE_CHECKING:
    from simgemm.values.races import Race
    from simgemm.values.verification import Quantization, Verification

RATIO_COLUMNS = "Ratio columns"
"""The title in `details` of the busy shares under the vendor's names."""
ENERGY_COLUMNS = {"predicted_uj": "energy_uj", "predicted_w": "power_w"}
"""The names of these figures in a table, where their own would mean measured ones."""


@dataclass(frozen=True)
class BufferUse:
    used_bytes: int
    capacity_bytes: int


@dataclass(eq=False, repr=False)
class Outcome:
    resolved: Case
    trace: Trace
    output: Array | None = None
    verification: "Verification | None" = None
    races: "list[Race]" = field(default_factory=list)
    quantization: "Quantization | None" = None

    @property
    def case(self) -> dict[str, Any]:
        return dict(self.resolved.values)

    @property
    def cycles(self) -> float:
        return self.trace.total_cycles

    @property
    def time_us(self) -> float:
        return self.cycles / self.resolved.arch.clock_mhz

    @property
    def tflops(self) -> float:
        return int(self.resolved.problem.flops) / self.time_us / 1e6

    @property
    def peak_share(self) -> float:
        return self.tflops / self.resolved.arch.peak_tflops(self.resolved.program.rated_dtype)

    @property
    def clock_mhz(self) -> float:
        return self.trace.clock_mhz

    @cached_property
    def energy_parts_uj(self) -> dict[str, float] | None:
        return energy_parts_uj(self.trace)

    @property
    def energy_uj(self) -> float | None:
        return None if self.energy_parts_uj is None else sum(self.energy_parts_uj.values())

    @property
    def power_w(self) -> float | None:
        return None if self.energy_uj is None else self.energy_uj / self.time_us

    def energy_cells(self) -> dict[str, float]:
        """For a row of a table. Empty without energy figures."""
        cells = {column: getattr(self, name) for column, name in ENERGY_COLUMNS.items()}
        return {} if self.energy_uj is None else cells

    @cached_property
    def sustained_us(self) -> float | None:
        """An estimate of the time back to back. None without energy figures, or if the cap is too low."""
        if self.energy_uj is None:
            return None
        if self.resolved.problem.duty == "sustained":
            return self.time_us
        try:
            return sustained(self.trace, folds=True).time_us
        except SimgemmError:
            return None

    @property
    def ops(self) -> int:
        return self.resolved.program.op_count

    @property
    def folded(self) -> bool:
        return self.trace.may_fold

    @property
    def verified(self) -> bool | None:
        return None if self.verification is None else self.verification.passed and not self.races

    @cached_property
    def pipes(self) -> dict[str, PipeUse]:
        return pipe_uses(self.trace)

    @property
    def buffers(self) -> dict[str, BufferUse]:
        program = self.resolved.program
        return {
            name: BufferUse(
                max(phase.buffer_bytes()[name] * phase.resident for phase in program.phases),
                buffer.capacity_bytes,
            )
            for name, buffer in program.arch.buffers.items()
        }

    @property
    def bytes_moved(self) -> dict[str, int]:
        return {name: round(size) for name, size in self.trace.bytes_moved.items()}

    @cached_property
    def breakdown(self) -> Breakdown:
        return break_down(self.trace)

    @property
    def bound(self) -> str:
        return self.breakdown.bound

    @property
    def causes_us(self) -> dict[str, float]:
        return dict(self.breakdown.causes_us)

    @property
    def periods_us(self) -> dict[str, float]:
        return dict(self.breakdown.periods_us)

    @property
    def trust(self) -> Trust:
        return trust_in(self.resolved)

    @property
    def details(self) -> dict[str, Any]:
        kernel = self.resolved.kernel
        ratios = {title: self.pipes[pipe].busy for pipe, title in kernel.pipe_titles.items()}
        return kernel.details() | ({RATIO_COLUMNS: ratios} if ratios else {})

    def to_dict(self) -> dict[str, Any]:
        """What `run --json` prints."""
        plain = ("case", "time_us", "cycles", "tflops", "peak_share", "ops", "folded", "bound", "verified")
        of_energy = ("energy_uj", "power_w", "clock_mhz", "energy_parts_uj", "sustained_us")
        names = plain if self.energy_uj is None else plain + of_energy
        return {name: getattr(self, name) for name in names} | {
            "causes_us": self.causes_us,
            "periods_us": self.periods_us,
            "trust": asdict(self.trust),
            "pipes": {name: asdict(use) for name, use in self.pipes.items()},
            "buffers": {name: asdict(use) for name, use in self.buffers.items()},
            "bytes_moved": self.bytes_moved,
            "verification": self.verification and asdict(self.verification),
            "races": [asdict(race) for race in self.races],
            "details": self.details,
            **({"quantization": asdict(self.quantization)} if self.quantization else {}),
        }
