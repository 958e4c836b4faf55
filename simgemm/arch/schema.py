"""What an arch file may say. Each field's description is its entry in the manual."""

from collections.abc import Iterator, Mapping
from math import ceil
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from simgemm.numerics.formats import FORMATS, format_named
from simgemm.support.errors import SimgemmError, unknown

FORMAT_VERSION = 2
MAX_CORES = 4096

Role = Literal["load", "move", "matrix", "vector", "special", "store"]
Dataflow = Literal["weight-stationary", "input-stationary", "output-stationary"]
Mark = Literal["documented", "derived", "measured", "fitted", "assumed"]
_STAND_INS: dict[Role, Role] = {"store": "load", "special": "vector"}


def _type_name(name: str) -> str:
    return format_named(name, "a key in an arch's pipe").name


TypeKey = Annotated[str, AfterValidator(_type_name)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Provenance(Record):
    """Where one number comes from."""

    mark: Mark = Field("assumed", description="How the number is known.")
    source: str = Field("", description="The document, measurement or reasoning behind it.")
    fit: tuple[float, float] | None = Field(None, description="Bounds within which `calibrate` may move it.")


class Accuracy(Record):
    """The measured error of one kernel on this chip."""

    mean_error_percent: NonNegativeFloat = Field(description="Mean absolute error of the time.")
    rows: int = Field(gt=0, description="How many measurements that figure covers.")
    fitted: bool = Field(description="Whether the fit saw any of those rows.")
    dtypes: tuple[TypeKey, ...] = Field(
        (), description="The rows' input types. The figure is not quoted for a type of another kind."
    )
    note: str = Field("", description="What else a reader must know to judge the figure.")


class Part(Record):
    """A pipe or a buffer, of which a core may have several alike."""

    same_as: str | None = Field(
        None, description="Another of its kind, whose numbers it takes. It then states none of its own."
    )

    @model_serializer(mode="wrap")
    def _each_number_once(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        if self.same_as:
            return {"same_as": self.same_as}
        table: dict[str, Any] = dump(self)
        table.pop("same_as", None)
        return table


class Buffer(Part):
    """Storage inside one core."""

    capacity_bytes: int = Field(gt=0, description="Its size.")


class Pipe(Part):
    """A unit that starts the ops given to it in order."""

    role: Role = Field(
        description="What it does. `special` is for exp and its like. A `load` pipe "
        "stands in for a missing `store`, and a `vector` pipe for a missing `special`."
    )
    shared_by_cores: int = Field(1, gt=0, description="How many neighbouring cores use the same one.")
    queue_depth: int = Field(32, gt=0, description="Unfinished ops that one agent may have in it.")
    issue_cycles: NonNegativeFloat = Field(0, description="The agent's own time to issue an op.")
    overhead_cycles: NonNegativeFloat = Field(0, description="Time that every op holds the pipe.")
    latency_cycles: NonNegativeFloat = Field(0, description="From an op's last work to its result.")
    counts_latency: bool = Field(False, description="Whether the chip's profiler counts latency as busy.")

    bytes_per_cycle: PositiveFloat | None = Field(None, description="Copy rate.")
    bytes_per_cycle_to: dict[str, PositiveFloat] = Field({}, description="Copy rates into given buffers.")
    transfers_in_flight: int = Field(1, gt=0, description="Copies that may be in the memory system at once.")
    posts_writes: bool = Field(
        False,
        description="Whether a store ends once the first cache has it. It then waits for no latency, and "
        "only for the write-back of the stores before it.",
    )
    queueing_power: float = Field(
        1,
        ge=1,
        le=16,
        description="Waiting for bandwidth and latency add as this norm: 1 in full, 2 in quadrature. "
        "Above 1, some requests queue while others are on their way.",
    )
    line_bytes: int = Field(1, gt=0, description="The aligned unit in which it asks for global memory.")
    max_run_bytes: int | None = Field(
        None, gt=0, description="Longer runs are asked for in pieces this long."
    )
    cycles_per_line: NonNegativeFloat = Field(0, description="Least time for each line that a copy touches.")
    cycles_per_access: NonNegativeFloat = Field(0, description="Least time for each thread's access.")
    cycles_per_run: NonNegativeFloat = Field(0, description="Extra time for each contiguous run.")
    align_bytes: int = Field(1, gt=0, description="The alignment that a run needs to go at full rate.")
    misaligned_cycles_per_run: NonNegativeFloat = Field(0, description="Extra time for a run without it.")
    misaligned_slowdown: NonNegativeFloat = Field(0, description="The same, as a share of the run's time.")
    outside_cycles_per_line: NonNegativeFloat = Field(0, description="Time for a line past a matrix's edge.")

    macs_per_cycle: dict[TypeKey, PositiveFloat] = Field({}, description="Multiply-adds, by input type.")
    array_rows: int | None = Field(None, gt=0, description="Rows of cells, if it is a systolic array.")
    array_columns: int | None = Field(None, gt=0, description="Columns of those cells.")
    dataflow: Dataflow = Field(
        "weight-stationary",
        description="What stays in the cells: B (`weight-stationary`), A (`input-stationary`) or the sums "
        "(`output-stationary`).",
    )
    overlaps_folds: bool = Field(
        False, description="Whether the array fills for its next fold while it works on one and drains."
    )
    latency_cycles_of: dict[TypeKey, NonNegativeFloat] = Field(
        {}, description="Latencies for given input types."
    )
    operand_bytes_per_cycle: PositiveFloat | None = Field(None, description="Rate of reading its operands.")
    operand_fill_bytes_per_cycle: PositiveFloat | None = Field(
        None, description="Rate at which writing the next operands takes that same bandwidth."
    )
    queue_instructions: PositiveFloat | None = Field(
        None, description="Matrix instructions that may be waiting before the issuing agent stalls."
    )
    arithmetic: str = Field(
        "fma-chain", description="The name of the rule by which it adds products or takes powers."
    )
    elements_per_cycle: PositiveFloat | None = Field(None, description="Rate of element-wise work.")
    elements_per_cycle_of: dict[str, PositiveFloat] = Field(
        {}, description="Rates of given instructions, such as `exp`, where they differ."
    )

    @model_validator(mode="after")
    def _has_both_sides(self) -> Self:
        if (self.array_rows is None) != (self.array_columns is None):
            raise ValueError("give both of array_rows and array_columns, or neither")
        return self


class Level(Record):
    """A cache, a link or the main memory, between the cores and their data."""

    shared_by_cores: int | None = Field(None, gt=0, description="Cores for each copy; all if omitted.")
    uneven_cores: NonNegativeFloat = Field(
        0,
        description="Cores beyond an even share on the fullest copy or group of `merge_cores`, on an almost "
        "idle chip. It falls to 0 on a full one. Every copy or group is taken to be as slow.",
    )
    interleaved: bool = Field(False, description="Whether consecutive cores go to different copies.")
    latency_cycles: NonNegativeFloat = Field(0, description="Added to a load that gets this far.")
    bytes_per_cycle: PositiveFloat | None = Field(None, description="Bandwidth, if it follows the clock.")
    gb_per_s: PositiveFloat | None = Field(None, description="Bandwidth, if it does not.")
    write_slowdown: PositiveFloat = Field(1, description="Time of a byte written over a byte read.")
    scattered_run_bytes: NonNegativeFloat = Field(
        0, description="Extra time, in bytes, for each run of under a line that threads read along k."
    )
    line_bytes: int = Field(1, gt=0, description="The aligned unit that it moves.")
    capacity_bytes: int = Field(0, ge=0, description="What it caches; 0 for a link or the main memory.")
    fetch_bytes: int = Field(
        1, gt=0, description="What a miss brings in. A loop of shorter runs misses only once for each."
    )
    usable_share: float = Field(1, gt=0, le=1, description="Share of the capacity that holds distinct data.")
    dirty_share: float = Field(1, ge=0, le=1, description="Share of that which output may keep unwritten.")
    miss_slowdown: NonNegativeFloat = Field(
        0, description="Extra share of a load's time if it misses here, since only so many requests are open."
    )
    same_address_cores: PositiveFloat | None = Field(
        None, description="Cores that can read one address at full rate. More of them take turns."
    )
    misaligned_lines_per_run: NonNegativeFloat = Field(
        0, description="Extra lines for a run that lacks its pipe's `align_bytes`."
    )
    outside_slowdown: NonNegativeFloat = Field(
        0,
        description="Time of a byte in a run that lies past a matrix's edge, over a byte read.",
    )
    outside_queueing: NonNegativeFloat = Field(
        0, description="Such a byte's further time in a queue at one address, which holds up every load."
    )
    outside_queue_bytes: PositiveFloat | None = Field(
        None,
        description="Bytes past the edge under way that push blocks apart enough to halve that queue.",
    )
    load_when_busy: NonNegativeFloat = Field(0, description="Its power at full rate; see `burst_load`.")
    merge_cores: int = Field(
        1, gt=0, description="Consecutive blocks whose identical reads can arrive as one."
    )
    merge_share: float = Field(1, ge=0, le=1, description="Share of those that do, while blocks keep step.")
    merge_drift_bytes: PositiveFloat | None = Field(
        None,
        description="Bytes that a core loads before merging has halved, for neighbours with one slot each.",
    )
    part_line_drift: float = Field(
        1, ge=1, description="Factor on that drift for runs that are not whole lines of `fetch_bytes`."
    )
    stall_drift: NonNegativeFloat = Field(
        0,
        description="Share of the time spent waiting for bandwidth by which blocks drift apart. One that "
        "lags by more than the cache holds misses what its neighbour read.",
    )
    drift_bytes: PositiveFloat | None = Field(
        None,
        description="Bytes that a core loads before 63% of a crowd at one address has drifted apart. "
        "Never if omitted.",
    )

    @model_validator(mode="after")
    def _has_one_bandwidth(self) -> Self:
        if (self.bytes_per_cycle is None) == (self.gb_per_s is None):
            raise ValueError("give exactly one of bytes_per_cycle and gb_per_s")
        return self

    def rate_bytes_per_cycle(self, clock_mhz: float) -> float:
        return self.bytes_per_cycle or (self.gb_per_s or 0) * 1e3 / clock_mhz

    def evenness(self, used_cores: int, cores: int, cluster: int) -> float:
        """An even share of the used cores, over the fullest copy's."""
        if not self.uneven_cores:
            return 1
        return used_cores / self.groups(cores) / self.fullest_group(used_cores, cores, cluster)

    def groups(self, cores: int) -> int:
        """How many copies it has, or if only one, how many ports."""
        return max(round(cores / (self.shared_by_cores or self.merge_cores)), 1)

    def fullest_group(self, used_cores: int, cores: int, cluster: int) -> float:
        if cluster > 2:
            # A pair fits anywhere. Larger clusters are dealt out evenly, each whole into one group.
            return ceil(used_cores / cluster / self.groups(cores)) * cluster
        return min(used_cores / self.groups(cores) + self.uneven_cores * (1 - used_cores / cores), used_cores)

    def copy_of(self, core: Any, cores: int, cluster: int = 1) -> Any:
        """Which copy of this level serves a core, or each of an array of cores."""
        size = self.shared_by_cores or cores
        if not self.interleaved:
            return core // size
        # A cluster's cores lie together.
        core = core // cluster if size >= cluster else core
        # Each round starts further on, so that every fourth tile, say, does not always meet the same copies.
        copies = -(-cores // size)
        rounds = core // copies
        return (core + rounds * (rounds - 1) // 2) % copies


class Power(Record):
    """What the board draws on random data, and its limit. The energies add up: a byte pays at every level."""

    cap_w: PositiveFloat = Field(description="The most that it may draw for long.")
    idle_w: NonNegativeFloat = Field(description="What it draws with no kernel running.")
    rated_clock_mhz: PositiveFloat = Field(description="The set clock at whose voltage the energies hold.")
    set_clock_ratio: float = Field(
        1,
        ge=1,
        le=2,
        description="The clock that is set and reported below the cap, over `clock_mhz`. The cap lowers only "
        "the voltage until the two meet.",
    )
    voltage_exponent: float = Field(
        0, ge=0, le=4, description="All energies but the main memory's go with this power of the set clock."
    )
    pj_per_core_cycle: NonNegativeFloat = Field(0, description="Of every core during a launch, busy or not.")
    pj_per_mac: dict[TypeKey, NonNegativeFloat] = Field(
        description="By input type, with the reading of its operands. Another type has no energy figures."
    )
    pj_per_element: NonNegativeFloat = Field(0, description="For each pass of element-wise work.")
    pj_per_byte: dict[str, NonNegativeFloat] = Field(
        {}, description="Through each memory level and into each buffer, by name."
    )


class Board(Record):
    """The memory of a chip and its links to others. Only `workload` reads them."""

    memory_bytes: int | None = Field(
        default=None, gt=0, description="The main memory. Without it, every step fits."
    )
    link_gb_per_s: PositiveFloat | None = Field(
        default=None, description="What a chip can send to its neighbours while it receives as much."
    )
    link_chips: int = Field(default=8, gt=1, description="Chips that those links join.")
    network_gb_per_s: PositiveFloat | None = Field(
        default=None, description="What a chip can send beyond them. As on the links if omitted."
    )
    link_share: float = Field(
        default=0.8, gt=0, le=1, description="Share of either rate that a collective reaches."
    )
    link_latency_us: NonNegativeFloat = Field(
        default=8, description="A collective's time over the links, if empty."
    )
    network_latency_us: NonNegativeFloat = Field(
        default=20, description="What crossing the network adds to that."
    )


class Arch(Record):
    """A chip."""

    format_version: Literal[2] = Field(2, description="The version of this file format.")
    name: str = Field(description="Taken from the file's name.")
    description: str = Field("", description="One line for `simgemm list`.")
    cores: int = Field(gt=0, le=MAX_CORES, description="Cores that can run a GEMM.")
    clock_mhz: PositiveFloat = Field(description="The clock while a GEMM runs.")
    clock_droop: float = Field(
        0,
        ge=0,
        le=0.3,
        description="Share of the clock lost at the peak matrix rate. See `droop_power`.",
    )
    droop_power: PositiveFloat = Field(2, description="The droop goes with this power of that rate.")
    droop_recovery_us: PositiveFloat | None = Field(None, description="A run so long droops half as much.")
    burst_load: PositiveFloat | None = Field(
        None,
        description="The load above which the clock falls even in a burst. The matrix units at peak are a "
        "load of 1, and memory levels add their `load_when_busy`.",
    )
    burst_free_us: NonNegativeFloat = Field(0, description="How long a run lasts before that limit acts.")
    launch_us: NonNegativeFloat = Field(0, description="A launch's time outside the cores.")
    start_cycles: NonNegativeFloat = Field(0, description="A core's time before its first op.")
    vector_start_cycles: NonNegativeFloat = Field(
        0, description="What a launch adds to `start_cycles` if it starts vector cores as well."
    )
    vector_start_cycles_per_core: NonNegativeFloat = Field(0, description="More of that for each core used.")
    cross_core_flag_cycles: NonNegativeFloat = Field(
        0, description="From a flag's setting by a cube or vector core until another core sees it."
    )
    default_kernel: str = Field("simple", description="The kernel of a case that names none.")
    simple_tile_side: int | None = Field(
        None,
        gt=0,
        description="Holds each side of `simple`'s default tile, for cases worked by hand. Never inherited.",
    )
    buffers: dict[str, Buffer] = Field(min_length=1, description="Each core's buffers, by name.")
    pipes: dict[str, Pipe] = Field(min_length=1, description="Each core's pipes, by name.")
    memory: dict[str, Level] = Field(min_length=1, description="The levels, nearest to the cores first.")
    kernels: dict[str, dict[str, NonNegativeFloat]] = Field(
        {}, description="The kernels that run here, each with its instruction costs and limits."
    )
    power: Power | None = Field(None, description="Energies and the power cap. Without it, none are shown.")
    board: Board = Field(Board(), description="The size of its memory, and its links to other chips.")
    accuracy: dict[str, Accuracy] = Field({}, description="Measured error by kernel. Never inherited.")
    sources: dict[str, str] = Field({}, description="Long forms of the short names used in `source`.")
    provenance: dict[str, Provenance] = Field({}, exclude=True)
    changes: dict[str, Any] = Field({}, exclude=True)

    @field_validator("buffers", "pipes", mode="before")
    @classmethod
    def _fill_copies(cls, parts: Any) -> Any:
        if not isinstance(parts, dict):
            return parts
        filled = dict(parts)
        for name, part in parts.items():
            if not (isinstance(part, dict) and (other := part.get("same_as"))):
                continue
            original = parts.get(other) if isinstance(other, str) else None
            if not isinstance(original, dict) or original.get("same_as"):
                raise ValueError(f"{name} is the same as {other!r}, which must be an entry with numbers")
            if own := part.keys() - {"same_as"}:
                raise ValueError(f"{name} is the same as {other}, so give {min(own)} for {other}")
            filled[name] = original | part
        return filled

    @model_validator(mode="after")
    def _can_multiply(self) -> Self:
        if not any(pipe.macs_per_cycle for pipe in self.pipes.values()):
            raise ValueError("No pipe has macs_per_cycle, so the chip cannot multiply")
        return self

    def pipe(self, name: str) -> Pipe:
        if name not in self.pipes:
            raise unknown("pipe", name, self.pipes, f"on {self.name}")
        return self.pipes[name]

    def pipe_for(self, role: Role) -> str:
        """The name of the first pipe with this role."""
        for name, pipe in self.pipes.items():
            if pipe.role == role:
                return name
        if role in _STAND_INS:
            return self.pipe_for(_STAND_INS[role])
        raise SimgemmError(f"{self.name} has no pipe with the role {role!r}.")

    def matrix_pipe(self, dtype: str) -> str:
        """The name of the fastest pipe that multiplies this type."""
        rates = {name: pipe.macs_per_cycle.get(dtype, 0) for name, pipe in self.pipes.items()}
        if not any(rates.values()):
            known = sorted({name for pipe in self.pipes.values() for name in pipe.macs_per_cycle})
            raise SimgemmError(f"{self.name} cannot multiply {dtype}. Accepted: {', '.join(known)}.")
        return max(rates, key=rates.__getitem__)

    def peak_tflops(self, dtype: str) -> float:
        pipe = self.pipes[self.matrix_pipe(dtype)]
        units = -(-self.cores // pipe.shared_by_cores)
        return FORMATS[dtype].flops_per_mac * pipe.macs_per_cycle[dtype] * units * self.clock_mhz / 1e6

    def capacity_bytes(self, buffer: str) -> int:
        if buffer not in self.buffers:
            raise unknown("buffer", buffer, self.buffers, f"on {self.name}")
        return self.buffers[buffer].capacity_bytes

    def kernel_cost(self, kernel: str, key: str) -> float:
        """A number from the arch's `[kernels.NAME]` table."""
        try:
            return self.kernels[kernel][key]
        except KeyError:
            raise SimgemmError(f"{self.name} lacks the number kernels.{kernel}.{key}.") from None

    def numbers(self) -> dict[str, float]:
        """Every number of the chip by dotted key, defaults included."""
        plain = self.model_dump(exclude={"format_version", "accuracy"})
        return {key: value for key, value in flatten(plain) if type(value) in (int, float)}


_PLAIN = frozenset((int, float, bool, str, type(None)))


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        # Asking an abstract class is slow, and nearly all values are plain.
        if type(value) not in _PLAIN and isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
