"""Every launch of a workload, and its totals, on one chip or on several."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from simgemm.cases.case import Layer
from simgemm.support.errors import SimgemmError
from simgemm.support.files import as_path
from simgemm.support.workers import job_count
from simgemm.workloads.chips import Chip, chips_of
from simgemm.workloads.launch_times import Job, Outcome, Timer
from simgemm.workloads.launches import Launch, Step
from simgemm.workloads.plans import Plan, read_plan
from simgemm.workloads.records import Run, TimedOp, Timing, Total, total_of
from simgemm.workloads.report import Workload
from simgemm.workloads.step.building import generates, step_launches
from simgemm.workloads.step.memory import footprint, lack_of_memory

_STACK_TRUST = {
    True: "The serving stack is unmeasured: its launches follow vLLM and SGLang, and no run was compared.",
    False: "The eager stack was compared with transformers on an H100: see docs/accuracy.md.",
}


def workload(
    path: str | Path,
    *,
    tokens: Any = None,
    context: Any = None,
    sequences: Any = None,
    stack: str | None = None,
    tp: int | None = None,
    ep: int | None = None,
    routing: Any = None,
    fuse: bool | None = None,
    mlp: str | None = None,
    tune: bool = False,
    jobs: int | None = None,
    **values: Any,
) -> Workload:
    """Time a step of a Hugging Face config, the calls of a PyTorch profiler trace, or the GEMMs of a CSV.

    The other keywords are case values. `tokens`, `context`, `sequences`, `arch` and `kernel` may be lists.
    """
    options = {"tokens": tokens, "context": context, "sequences": sequences, "stack": stack}
    options |= {"tp": tp, "ep": ep, "routing": routing, "fuse": fuse, "mlp": mlp}
    plan = read_plan(as_path(path), options, Layer(values, "a keyword", may_run_code=True))
    for text in plan.warnings:
        warnings.warn(text, stacklevel=2)
    return replace(time_plans([plan], tune, jobs)[0], inputs=[as_path(path).resolve()])


def time_plans(plans: list[Plan], tune: bool, jobs: int | None) -> list[Workload]:
    timer = Timer(tune, job_count(jobs))
    prepared = [_Timed(plan, timer) for plan in plans]
    if len(prepared) == 1 and all(lacks := prepared[0].lacks):
        raise SimgemmError(" ".join(dict.fromkeys(map(str, lacks))))
    timer.prepare(job for each in prepared for job in each.jobs())
    return [each.report() for each in prepared]


class _Timed:
    """One plan on each of its chips."""

    def __init__(self, plan: Plan, timer: Timer) -> None:
        self._plan, self._timer, self._chips = plan, timer, chips_of(plan.layer)
        self._launches = dict(plan.runs)
        if setup := plan.setup:
            following = filter(None, map(plan.next_step, plan.runs))
            self._launches |= {step: step_launches(setup, step) for step in following}
        # A trace may mix any types, so each of its calls answers for itself.
        needed = next(iter(plan.runs.values())) if plan.not_understood is None else []
        self.lacks = [
            (lack := chip.lack(needed)) and lack + plan.type_advice * ("cannot multiply" in lack)
            for chip in self._chips
        ]

    def jobs(self) -> Iterator[Job]:
        for chip, lack in zip(self._chips, self.lacks, strict=True):
            for launches in () if lack else self._launches.values():
                yield from (self._job(chip, launch) for launch in launches)

    def report(self) -> Workload:
        plan = self._plan
        runs = [
            self._run(step, chip, lack)
            for step in plan.runs
            for chip, lack in zip(self._chips, self.lacks, strict=True)
        ]
        if not (setup := plan.setup):
            return Workload(runs, plan.left_out, plan.warnings, not_understood=plan.not_understood)
        stack = "serving" if setup.stack.is_serving else "eager"
        title = f"{setup.model.family}, {stack} stack" + "".join(
            f", {name} {count}" for name, count in (("tp", setup.tp), ("ep", setup.ep)) if count > 1
        )
        trust = _STACK_TRUST[setup.stack.is_serving]
        return Workload(runs, plan.left_out, plan.warnings, setup.model.matrix_parameters, title, trust)

    def _job(self, chip: Chip, launch: Launch) -> Job:
        return Job(chip, launch, self._plan.setup is not None)

    def _ops(self, step: Step | None, chip: Chip, lack: str | None) -> tuple[list[TimedOp], list[str]]:
        ops: list[TimedOp] = []
        changed: dict[str, list[str]] = {}
        for launch in self._launches[step]:
            refused = Outcome([(launch, Timing(problem=lack))])
            parts, note = refused if lack else self._timer.outcome(self._job(chip, launch))
            ops += [_op(*part, step, chip.label) for part in parts]
            changed.setdefault(note, []).append(launch.name)
        notes = [
            f"On {chip.label}, {', '.join(dict.fromkeys(names))} run{'s' * (len(set(names)) == 1)} {note}"
            for note, names in changed.items()
            if note
        ]
        return ops, notes

    def _run(self, step: Step | None, chip: Chip, lack: str | None) -> Run:
        ops, notes = self._ops(step, chip, lack)
        total = total_of(chip.label, step, ops)
        return Run(ops, self._with_answers(total, step, chip) if step else total, notes)

    def _with_answers(self, total: Total, step: Step, chip: Chip) -> Total:
        if not (setup := self._plan.setup):
            return total
        memory = footprint(setup, step)
        sizes: dict[str, Any] = {"memory_bytes": sum(memory), "memory_parts_bytes": memory._asdict()}
        if problem := total.problem or lack_of_memory(setup, step, chip.board.memory_bytes):
            return Total(chip.label, step.tokens, None, None, step.context, step.sequences, problem, **sizes)
        time_us, tokens = total.time_us or 0, step.rows * setup.replicas
        first_us = next_us = None
        if following := self._plan.next_step(step):
            first_us, next_us = (
                time_us,
                total_of(chip.label, following, self._ops(following, chip, None)[0]).time_us,
            )
        elif generates(setup.model):
            first_us, next_us = time_us if step.context == 1 else None, time_us
        return replace(
            total,
            first_token_us=first_us,
            next_token_us=next_us,
            tokens_per_s=tokens / time_us * 1e6,
            joules_per_token=total.energy_uj and total.energy_uj * setup.chips / tokens / 1e6,
            **sizes,
        )


def _op(launch: Launch, timing: Timing, step: Step | None, chip: str) -> TimedOp:
    m, n, k = (launch.fixed.get(axis) for axis in "mnk")
    tokens, context, sequences = step or (None, None, None)
    return TimedOp(
        *(launch.name, launch.kind, m, n, k, launch.fixed.get("batch", 1), launch.count),
        *(tokens, context, sequences, chip),
        recorded_us=launch.recorded_us,
        **vars(timing),
    )
