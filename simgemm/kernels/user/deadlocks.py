"""Deadlocks that show in a block's first tiles without any timing. The engine finds the rest,
those across blocks among them.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import islice

from simgemm.kernels.user.watcher import Watcher
from simgemm.program import AnyPhase, Index, Op, Script, Semaphore
from simgemm.program.index import repeats, trips
from simgemm.program.ops import Instruction, Loop, Signal, Wait

_TILES = 4
_INSTRUCTIONS = 1000


def check_waits(phase: AnyPhase, watcher: Watcher) -> None:
    # A tile that looks ahead issues something else when it is taken for its block's last.
    if phase.looks_ahead or not len((tiles := phase.tiles_of_blocks([0], _TILES)).block):
        return
    chains = phase.chain(tiles)
    scripts = [chains.scripts[number] for number in chains.script]
    if any(
        _has_open_counts(script) or any(each.scope != "block" for each in script.semaphores())
        for script in scripts
    ):
        return
    _check_counts(scripts, watcher)
    _check_agents(scripts, watcher)


def _has_open_counts(script: Script) -> bool:
    return any(isinstance(count, Index) for _, counts in script.instructions() for count in counts)


def _check_counts(scripts: list[Script], watcher: Watcher) -> None:
    """A block that waits for a semaphore more often than it signals it can never end."""
    waits: Counter[Semaphore] = Counter()
    signals: Counter[Semaphore] = Counter()
    waiter: dict[Semaphore, Instruction] = {}
    for script in scripts:
        for instruction, counts in script.instructions():
            for semaphore in _awaited(instruction):
                waits[semaphore] += repeats(counts, {})
                waiter.setdefault(semaphore, instruction)
            for semaphore in _signalled(instruction):
                signals[semaphore] += repeats(counts, {})
    for semaphore, count in waits.items():
        if count > semaphore.initial + signals[semaphore]:
            raise watcher.place_of(waiter[semaphore]).fault(
                f"Deadlock: this line waits for {semaphore.name!r}, which starts at {semaphore.initial}. Up "
                f"to the end of a block's tile {len(scripts) - 1}, its waits number {count} and its signals "
                f"{signals[semaphore]}."
            )


def _check_agents(scripts: list[Script], watcher: Watcher) -> None:
    """Agents that get stuck even if every op ends the moment that it is issued."""
    ahead = {}
    for agent in dict.fromkeys(name for script in scripts for name in script.agents):
        body = [instruction for script in scripts for instruction in script.agents.get(agent, [])]
        ahead[agent] = deque(islice(_unrolled(agent, body), _INSTRUCTIONS))
    cut_short = [queue for queue in ahead.values() if len(queue) == _INSTRUCTIONS]
    gained: Counter[Semaphore] = Counter()

    def is_stuck(instruction: Instruction) -> bool:
        return (
            isinstance(instruction, Wait) and gained[instruction.semaphore] <= -instruction.semaphore.initial
        )

    while moving := [queue for queue in ahead.values() if queue and not is_stuck(queue[0])]:
        instruction = moving[0].popleft()
        gained.update(_signalled(instruction))
        if isinstance(instruction, Wait):
            gained[instruction.semaphore] -= 1
    stuck = [(agent, queue[0]) for agent, queue in ahead.items() if queue and isinstance(queue[0], Wait)]
    if stuck and all(cut_short):
        waits = "; ".join(
            f"the agent {agent!r} waits for {wait.semaphore.name!r} at line {watcher.place_of(wait).line}"
            for agent, wait in stuck
        )
        raise watcher.place_of(stuck[0][1]).fault(f"Deadlock: {waits}. The signal is only issued later.")


def _unrolled(agent: str, body: list[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        if isinstance(instruction, Loop):
            for _ in range(trips(instruction.count, {})):
                yield from _unrolled(agent, instruction.bodies[agent])
        else:
            yield instruction


def _awaited(instruction: Instruction) -> Iterable[Semaphore]:
    if isinstance(instruction, Op):
        return instruction.wait
    return [instruction.semaphore] if isinstance(instruction, Wait) else []


def _signalled(instruction: Instruction) -> Iterable[Semaphore]:
    if isinstance(instruction, Op):
        return instruction.signal
    return [instruction.semaphore] if isinstance(instruction, Signal) else []
