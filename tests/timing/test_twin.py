"""Does the compiled engine write the very rows that the simpy model does?"""

import random
from itertools import islice

import pytest
from timing.toys import differences, toy

import simgemm
from benchmarks.random_cases import kernels_and_archs, random_cases
from simgemm.engine import run_program
from simgemm.engine.twin.processes import run_phase
from simgemm.operators.gemm import Problem
from simgemm.program import Program, Semaphore, WorkList
from simgemm.support.errors import DeadlockError


@pytest.mark.parametrize(("kernel", "arch"), kernels_and_archs())
def test_on_every_kernel(kernel, arch):
    for case in islice(random_cases(kernel, arch, 1500, least_ops=200), 2):
        traces = (simgemm.simulate(**case, engine=engine).trace for engine in ("simpy", "compiled"))
        assert differences(*traces) == [], case
    assert len(run_phase.signatures) == 1, (
        "arrays of another type would make users wait for the compiler again"
    )


def test_on_a_fold_whose_cores_stand_for_others():
    case = {"arch": "ascend-910b1", "kernel": "catlass-pingpong", "m": 2048, "n": 2048, "k": 1024}
    traces = [simgemm.estimate(**case, engine=engine).trace for engine in ("simpy", "compiled")]
    assert traces[0].folded and differences(*traces) == []


def random_arch(pick):
    """Round numbers, so that many things happen at the same tick."""
    changes = {
        "cores": pick((2, 4, 6)),
        "dram.bytes_per_cycle": pick((16, 64, 100)),
        "dram.latency_cycles": pick((0, 32)),
    }
    changes |= {"matrix.shared_by_cores": pick((1, 1, 2)), "load.queueing_power": pick((1, 2.3))}
    changes |= {"store.posts_writes": pick((True, False)), "matrix.queue_instructions": pick((1, 3, 100))}
    for pipe in ("load", "matrix", "vector", "store"):
        changes |= {f"{pipe}.queue_depth": pick((1, 2, 32)), f"{pipe}.issue_cycles": pick((0, 0, 8))}
        changes |= {f"{pipe}.transfers_in_flight": pick((1, 3)), f"{pipe}.latency_cycles": pick((0, 16))}
    cache = {
        "bytes_per_cycle": pick((32, 256)),
        "capacity_bytes": pick((1, 9000)),
        "shared_by_cores": pick((1, 2, 6)),
    }
    return toy(
        changes,
        l2=cache | {"fetch_bytes": pick((1, 128)), "outside_slowdown": pick((0, 1.5)), "miss_slowdown": 0.3},
    )


def random_program(seed):
    """Ops, waits and loops at random. Every wait has a signal somewhere, though some come too late."""
    rng = random.Random(seed)
    pick, cluster = rng.choice, rng.choice((1, 2))
    arch = random_arch(pick)
    program = Program(Problem(m=32 * 12, n=32, k=256), arch)
    tiles = [
        {
            "m0": 32 * rng.randrange(4),
            "m": pick((32, 20)),
            "n": 32,
            "k": 256,
            "trips": at // 2 % 3,
            "flag": at % 5,
        }
        for at in range(12)
    ]
    placement = {"blocks": pick((2, 4, 12)), "resident": pick((1, 2)), "dynamic": pick((True, False))}
    phase = program.phase("random", WorkList(tiles), cluster=cluster, **placement)
    a, b, d = (phase.ring(name, name, "sram", (32, 32))[0] for name in "abd")
    kinds = [
        {},
        {"pieces": 4},
        {"latency_cycles": 24},
        {"scope": "cluster"},
        {"scope": "grid", "latency_cycles": 8},
    ]
    kinds += [{"scope": "cluster", "barrier": True, "latency_cycles": pick((0, 8))}]
    kinds += [{"scope": "grid", "barrier": True}] * (phase.blocks == phase.lanes)
    semaphores = [Semaphore(f"s{at}", pick((0, 0, 1, 2)), **kind) for at, kind in enumerate(kinds)]

    def issue(tile):
        # Tiles of every shape issue the same, so that barriers are met.
        own = random.Random(seed)

        def something(**flag):
            agent, k = tile.agent(own.choice("xyz")), (32 * own.randrange(4), 32)
            own.choice(
                (
                    lambda: agent.load("load", own.choice((a, b)), k=k, multicast=cluster, **flag),
                    lambda: agent.mma("matrix", a, b, d, k=k, instruction=(32, 32, 4), **flag),
                    lambda: agent.vector("vector", "copy", [d], d, **flag),
                    lambda: agent.store("store", d, add=own.random() < 0.3, **flag),
                    lambda: [getattr(agent, verb)(each) for verb, each in flag.items()],
                )
            )()
            agent.spend(own.choice((0, 0, 16, 5.5)))
            if own.random() < 0.2:
                agent.drain(own.choice(list(arch.pipes)), own.randrange(2))

        def stretch(depth):
            for _ in range(own.randint(1, 3)):
                semaphore = own.choice(semaphores)
                semaphore = semaphore[tile.column("flag")] if semaphore.name == "s4" else semaphore
                first, second = ("wait", "signal") if own.random() < 0.15 else ("signal", "wait")
                something(**{first: semaphore})
                if depth < 2 and own.random() < 0.4:
                    with tile.loop(own.choice((2, tile.column("trips")))):
                        stretch(depth + 1)
                something(**{second: semaphore})

        tile.agent("x").vector("vector", "zero", [], d)
        stretch(0)

    phase.each_tile(issue)
    return program


def outcome(program, engine):
    try:
        return run_program(program, engine=engine)
    except DeadlockError as error:
        return str(error)


@pytest.mark.parametrize("seeds", [range(120), pytest.param(range(120, 3000), marks=pytest.mark.full)])
def test_on_random_programs(seeds):
    deadlocks = 0
    for seed in seeds:
        model, twin = (outcome(random_program(seed), engine) for engine in ("simpy", "compiled"))
        if isinstance(model, str):
            deadlocks += 1
            assert model == twin, seed
        else:
            assert differences(model, twin) == [], seed
    assert 0.05 < deadlocks / len(seeds) < 0.6


def test_an_unknown_engine_is_refused():
    with pytest.raises(simgemm.SimgemmError, match="Did you mean 'simpy'"):
        simgemm.simulate(arch="toy", m=1, n=1, k=1, engine="simpi")
