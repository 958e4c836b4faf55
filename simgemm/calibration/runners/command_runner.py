"""Times any program of the user's, by reading the time that it prints."""

import platform
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from typing import Any

from simgemm.calibration.case_tables import is_tiling
from simgemm.calibration.runners import programs
from simgemm.calibration.runners.row_case import RowCase
from simgemm.calibration.runners.runner import Runner, Timing
from simgemm.cases.case import Case
from simgemm.cases.names import all_spellings
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.spelling import squeeze

_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "\u00b5s": 1.0, "\u03bcs": 1.0, "ms": 1e3, "s": 1e6}
_UNIT = "|".join(_MICROSECONDS)
# Commas are taken in, so that 1,234.5 is refused and not read as 234.5.
_NUMBER = r"(?P<time>[+-]?\.?\d(?:[\d.]|,(?=\d))*(?:[eE][+-]?\d+)?)"
_USUAL_PATTERNS = (
    rf"(?i:time)[_ (]+(?P<unit>{_UNIT})\b[)\"']*\s*[=: ]\s*{_NUMBER}",
    rf"(?<![\w.,]){_NUMBER} ?(?P<unit>{_UNIT})\b",
    rf"\A{_NUMBER}\Z",
)
_PLACEHOLDER = re.compile(r"\{([\w. -]+)\}")


class CommandRunner(Runner):
    def __init__(
        self,
        command: str | None = None,
        time_pattern: str | None = None,
        time_unit: str = "us",
        device: str | None = None,
        repeats: int = 3,
        timeout: float = programs.DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        if command is None:
            raise SimgemmError("The runner command needs --command, such as --command './gemm {m} {n} {k}'.")
        if time_unit not in _MICROSECONDS:
            raise unknown("unit", time_unit, ("ns", "us", "ms", "s"), "--time-unit")
        self._words = programs.split_command(command)
        self._patterns = [
            _compile(pattern) for pattern in ([time_pattern] if time_pattern else _USUAL_PATTERNS)
        ]
        self._unit, self._repeats, self._timeout = time_unit, repeats, timeout
        program = self._words[0]
        self.device = device or f"{platform.system()} {platform.machine()} host"
        self.driver = program if _PLACEHOLDER.search(program) else programs.identify(program)
        self.protocol = f"median of {repeats} runs of: {shlex.join(self._words)}"
        self.protocol += f"; time matched by {time_pattern}" if time_pattern else ""
        self.protocol += f"; in {time_unit}" if time_unit != "us" else ""

    def measure(self, cases: Sequence[Case]) -> Iterator[tuple[int, Timing | str]]:
        for index, case in enumerate(cases):
            outcome: Timing | str
            try:
                assert isinstance(case, RowCase)
                arguments = self._arguments(case.named)
                outputs = (programs.run_program(arguments, self._timeout) for _ in range(self._repeats))
                outcome = programs.median_timing(
                    [self._time_us(output) for output in outputs], self._found(case)
                )
            except SimgemmError as error:
                outcome = str(error)
            yield index, outcome

    def _found(self, case: RowCase) -> dict[str, Any]:
        """A program that is told no tiling need not have used the kernel's default one."""
        keys = [squeeze(name) for word in self._words for name in _PLACEHOLDER.findall(word)]
        is_told = not keys or any(is_tiling(all_spellings().get(key, "m")) for key in keys)
        return {} if case.gives_tiling or (case.settled and is_told) else {"tiling_known": False}

    def _arguments(self, named: Mapping[str, Any]) -> list[str]:
        texts = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in named.items()
            if value is not None and name != "set"
        }
        if not any(map(_PLACEHOLDER.search, self._words)):
            own = all_spellings().values()
            return [*self._words, *(f"--{name}={text}" for name, text in texts.items() if name in own)]
        by_key = {squeeze(name): text for name, text in texts.items()}

        def fill(match: re.Match[str]) -> str:
            key = squeeze(match[1])
            text = by_key.get(key, by_key.get(squeeze(all_spellings().get(key, key))))
            if text is None:
                raise unknown("name", match[1], texts, "in --command")
            return text

        for match in _PLACEHOLDER.finditer(self._words[0]):
            if not fill(match).isdecimal():
                raise SimgemmError(
                    f"{match[0]} = {fill(match)!r} would let the table choose a program. "
                    "Only whole numbers may be part of the program's name."
                )
        return [_PLACEHOLDER.sub(fill, word) for word in self._words]

    def _time_us(self, output: str) -> float:
        matches = next(filter(None, (list(pattern.finditer(output)) for pattern in self._patterns)), [])
        if not matches:
            raise SimgemmError(
                "The program printed no time, such as 'time_us=12.5' or '12.5 us'; see --time-pattern. "
                + programs.last_words(output)
            )
        if len({match[0] for match in matches}) > 1:
            raise SimgemmError(
                f"The program printed several times, such as {matches[0][0]!r} and {matches[-1][0]!r}. "
                "Choose one with --time-pattern."
            )
        groups = matches[0].groupdict()
        try:
            time_us = (
                float(groups.get("time") or matches[0][1]) * _MICROSECONDS[groups.get("unit") or self._unit]
            )
        except (ValueError, TypeError, KeyError):
            time_us = 0
        if not (isfinite(time_us) and time_us > 0):
            raise SimgemmError(f"The program printed {matches[0][0]!r}, which is not a plain, positive time.")
        return time_us


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise SimgemmError(f"--time-pattern {pattern!r} is not a regular expression: {error}.") from None
    if not compiled.groups:
        raise SimgemmError(f"--time-pattern {pattern!r} needs a group around the time, as in 'took (\\S+)'.")
    return compiled
