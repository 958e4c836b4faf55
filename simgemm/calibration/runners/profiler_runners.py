"""Runners that drive a vendor's profiler. They have been tested against stand-in programs only."""

import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from simgemm.calibration.measurements import read_measurements
from simgemm.calibration.runners import programs
from simgemm.calibration.runners.runner import Runner, Timing
from simgemm.cases.case import Case, Layer, resolve
from simgemm.support.errors import SimgemmError


class _ProfilerRunner(Runner):
    """A profiler has only the kernels built into it, so its report is checked against the case."""

    program: ClassVar[str]
    chip_kind: ClassVar[str]
    method: ClassVar[str]

    def __init__(
        self,
        command: str | None = None,
        device: str | None = None,
        repeats: int = 3,
        timeout: float = programs.DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        if device is not None and not device.isdecimal():
            raise SimgemmError(f"--device {device}: {self.program} takes a device's number, such as 0.")
        self._words = programs.split_command(command or self.program)
        self._words += [f"--device={device}"] if device else []
        self._repeats, self._timeout = repeats, timeout
        self.device = f"{self.chip_kind} {device or 0}"
        self.driver = programs.identify(self._words[0])
        self.protocol = f"median of {repeats} runs of {self.program}, {self.method}"

    @abstractmethod
    def _arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The profiler's flags for a case."""

    def measure(self, cases: Sequence[Case]) -> Iterator[tuple[int, Timing | str]]:
        for index, case in enumerate(cases):
            outcome: Timing | str
            try:
                runs = [self._run(case) for _ in range(self._repeats)]
                outcome = programs.median_timing(
                    [time_us for time_us, _ in runs], {"vendor_kernel": runs[0][1]}
                )
            except SimgemmError as error:
                outcome = str(error)
            yield index, outcome

    def _run(self, case: Case) -> tuple[float, str]:
        """The time and the name of the fastest kernel in the report that is this case."""
        chip = Layer({name: case.values.get(name) for name in ("arch", "set")}, "the row")
        with tempfile.TemporaryDirectory() as folder:
            flags = self._arguments(case.values) | {"output": Path(folder) / "report.csv"}
            words = [*self._words, *(f"--{name}={value}" for name, value in flags.items())]
            printed = programs.run_program(words, self._timeout)
            reports = sorted(Path(folder).glob("*.csv"))
            if not reports:
                raise SimgemmError(f"{self.program} wrote no report. {programs.last_words(printed)}")
            try:
                readings = read_measurements(reports[:1], chip)
            except SimgemmError as error:
                reason = str(error).replace(str(reports[0]), "its report")
                raise SimgemmError(f"{self.program} ran no kernel for this case: {reason}") from None
        matches, reasons = [], readings.problems
        for row in readings.rows:
            try:
                ran = resolve(*row.layers).values
            except SimgemmError as error:
                reasons.append(str(error))
                continue
            names = [name for name in ran if name != "arch" and ran[name] != case.values.get(name)]
            if names:
                reasons.insert(0, f"it ran {names[0]} = {ran[names[0]]}, not {case.values.get(names[0])}.")
            elif row.time_us:
                matches.append((row.time_us, row.remarks["vendorkernel"]))
        if not matches:
            raise SimgemmError(" ".join([f"{self.program} ran no kernel for this case:", *reasons[:1]]))
        return min(matches)


class TunerRunner(_ProfilerRunner):
    program, chip_kind, method = "mstuner_catlass", "Ascend NPU", "which clears L2 before each launch"

    def _arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        if values["kernel"] != "catlass-pingpong":
            raise SimgemmError(f"{self.program} runs the kernel catlass-pingpong, not {values['kernel']}.")
        types = {"f16": "fp16", "f32": "fp32"}
        layouts = {"fractal-nz": "zN", "fractal-zn": "nZ", "fractal-zz": "zZ", "fractal-nn": "nN"}
        tiling = "_{tile_m}x{tile_n}x{tile_k}_{l0_m}x{l0_n}x{l0_k}_swizzle{swizzle}x{swizzle_direction}"
        return {
            **{name: values[name] for name in "mnk"},
            **_tensors(values, {"A": "dtype", "B": "dtype_b", "C": "out_dtype"}, types | layouts),
            "kernels": tiling.format_map(values),
        }


class MutlassRunner(_ProfilerRunner):
    program, chip_kind, method = "mutlass_profiler", "MUSA GPU", "each the mean of 20 launches"

    def _arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        # C is left open, since a kernel without one has the type `void` there.
        operands = {"A": "dtype", "B": "dtype_b", "D": "out_dtype"}
        return {
            "operation": "Gemm",
            **{name: values[name] for name in ("m", "n", "k", "alpha", "beta")},
            "batch_count": values["batch"],
            **_tensors(values, operands, {"int8": "s8", "int32": "s32"}),
            **{f"cta_{axis}": values.get(f"tile_{axis}") for axis in "mnk"},
            "warmup-iterations": 5,
            "profiling-iterations": 20,
        }


def _tensors(values: Mapping[str, Any], types: Mapping[str, str], spelt: Mapping[str, str]) -> dict[str, str]:
    layouts = ("layout_a", "layout_b", "layout_c")
    return {
        operand: ":".join(spelt.get(values[name], values[name]) for name in (dtype, layout))
        for (operand, dtype), layout in zip(types.items(), layouts, strict=True)
    }
