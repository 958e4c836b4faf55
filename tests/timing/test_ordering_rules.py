"""Do queues, drains, semaphores and shared pipes hold an op back for exactly as long as they should?"""

import pytest
from timing.toys import Bench, toy

from simgemm.program import Semaphore
from simgemm.support.errors import DeadlockError


def waits(trace):
    """For each op: the op that it last waited for, and why."""
    return [(int(op), trace.reason_name(why)) for op, why in zip(trace.waited_for, trace.reason, strict=True)]


def test_a_pipe_starts_ops_back_to_back_and_their_latencies_overlap():
    bench = Bench(toy({"matrix.latency_cycles": 50, "matrix.overhead_cycles": 2}))
    trace = bench.repeat(bench.mma, 3)
    assert trace.start.tolist() == [0, 130, 260]
    assert trace.end.tolist() == [180, 310, 440]
    assert waits(trace) == [(-1, "its block to start"), (0, "the pipe"), (1, "the pipe")]


def test_issuing_takes_the_agents_time():
    bench = Bench(toy({"vector.issue_cycles": 40}))
    assert bench.repeat(bench.vector, 3).start.tolist() == [40, 80, 120]


def test_a_full_queue_holds_up_the_agents_other_pipes():
    bench = Bench(toy({"matrix.queue_depth": 2}))

    def issue(tile):
        for _ in range(3):
            bench.mma(tile.agent())
        bench.vector(tile.agent())

    # The third mma enters the queue when the first ends.
    trace = bench.run(issue)
    assert trace.issue.tolist() == [0, 0, 128, 128]
    assert waits(trace)[3] == (0, "room in the queue")


def test_an_agent_stays_with_an_op_until_its_last_instructions_are_queued():
    bench = Bench(toy({"matrix.queue_instructions": 3}))

    def issue(tile):
        bench.mma(tile.agent(), instruction=(32, 32, 4))
        bench.vector(tile.agent())

    # 8 instructions of 16 cycles: the last enters the queue when 5 have run.
    assert bench.run(issue).start.tolist() == [0, 80]


@pytest.mark.parametrize(("pending", "start"), [(0, 394), (1, 266), (2, 138), (3, 10)])
def test_a_drain_waits_until_so_few_ops_are_pending(pending, start):
    bench = Bench()

    def issue(tile):
        agent = tile.agent()
        for _ in range(3):
            bench.mma(agent)
        agent.drain("matrix", pending)
        agent.spend(10)
        bench.vector(agent)

    assert bench.run(issue).start[3] == start


def test_an_ops_wait_holds_its_pipe_but_not_its_agent():
    bench = Bench()

    def issue(tile):
        agent = tile.agent()
        bench.load(agent, signal=[bench.a.full])
        bench.mma(agent, wait=[bench.a.full])
        bench.mma(agent)
        bench.vector(agent)

    trace = bench.run(issue)
    assert trace.start.tolist() == [0, 132, 260, 0]
    assert waits(trace)[1] == (0, "A full")


def test_an_agents_wait_holds_all_its_pipes():
    bench = Bench()

    def issue(tile):
        agent = tile.agent()
        bench.load(agent, signal=[bench.a.full])
        agent.wait(bench.a.full)
        bench.mma(agent)
        bench.vector(agent)

    assert bench.run(issue).start.tolist() == [0, 132, 132]


def test_an_op_records_the_last_of_its_semaphores():
    bench = Bench()

    def issue(tile):
        agent = tile.agent()
        bench.load(agent, signal=[bench.a.full])
        bench.vector(agent, signal=[bench.d.full])
        bench.mma(agent, wait=[bench.a.full, bench.d.full])

    assert waits(bench.run(issue))[2] == (0, "A full")


def test_agents_that_share_a_pipe_are_served_in_the_order_that_they_come():
    bench = Bench()

    def issue(tile):
        for name, delay in (("late", 50), ("early", 20)):
            tile.agent(name).spend(delay)
            bench.mma(tile.agent(name))

    trace = bench.run(issue)
    assert [trace.templates[each].agent for each in trace.template] == ["early", "late"]
    assert trace.start.tolist() == [20, 148]


def test_a_turn_goes_to_the_agent_that_asks_first():
    bench, turn = Bench(), Semaphore("turn", 1)

    def issue(tile):
        for name, delay, op in (("late", 50, bench.vector), ("early", 20, bench.mma)):
            tile.agent(name).spend(delay)
            tile.agent(name).wait(turn)
            op(tile.agent(name), signal=[turn])

    assert bench.run(issue).end.tolist() == [148, 180]


def test_an_agents_signal_takes_effect_at_its_own_time():
    bench, go = Bench(), Semaphore("go")

    def issue(tile):
        tile.agent("giver").spend(70)
        tile.agent("giver").signal(go)
        bench.mma(tile.agent("taker"), wait=[go])

    assert bench.run(issue).start.tolist() == [70]


def test_cores_that_share_a_pipe_take_turns_on_it():
    bench = Bench(toy({"cores": 4, "matrix.shared_by_cores": 2}), tiles=4)
    trace = bench.repeat(bench.mma)
    assert dict(zip(trace.core.tolist(), trace.end.tolist(), strict=True)) == {0: 128, 1: 256, 2: 128, 3: 256}


@pytest.mark.parametrize(("pieces", "start", "end"), [(0, 128, 160), (4, 32, 136), (32, 4, 129)])
def test_a_fast_op_that_trails_ends_one_piece_after_its_leader(pieces, start, end):
    bench, flag = Bench(), Semaphore("flag", pieces=pieces)

    def issue(tile):
        bench.mma(tile.agent(), signal=[flag])
        bench.vector(tile.agent(), wait=[flag])

    trace = bench.run(issue)
    assert (trace.start[1], trace.end[1]) == (start, end)


def test_a_slow_op_that_trails_starts_one_piece_after_its_leader():
    bench, flag = Bench(), Semaphore("flag", pieces=4)

    def issue(tile):
        bench.vector(tile.agent(), signal=[flag])
        bench.mma(tile.agent(), wait=[flag])

    assert bench.run(issue).end.tolist() == [32, 8 + 128]


@pytest.mark.parametrize("fold", [False, True])
def test_a_deadlock_of_pipes_says_which_op_waits_for_what(fold):
    bench = Bench()

    def issue(tile):
        bench.load(tile.agent(), wait=[bench.d.full], signal=[bench.a.full])
        bench.mma(tile.agent(), wait=[bench.a.full], signal=[bench.d.full])

    with pytest.raises(DeadlockError) as error:
        bench.run(issue, fold)
    assert "'load a' on load waits for 'D full'; 'mma' on matrix waits for 'A full'" in str(error.value)


def test_a_deadlock_of_agents_names_them_and_the_time():
    bench = Bench()

    def issue(tile):
        bench.load(tile.agent("producer"), signal=[bench.a.full])
        tile.agent("consumer").wait(bench.a.full, bench.b.full)

    with pytest.raises(
        DeadlockError, match="core 0, after 132 cycles: the agent 'consumer' waits for 'B full'"
    ):
        bench.run(issue)


@pytest.mark.parametrize(("slots", "turns", "overlap"), [(3, 1, None), (2, 1, 2), (3, 0, 1)])
def test_a_loop_warns_if_its_rings_cannot_hold_its_period(slots, turns, overlap, recwarn):
    bench = Bench()
    ring = bench.phase.ring("deep", "a", "sram", (32, 32), slots)

    def issue(tile):
        with tile.loop(4, period=3) as counter:
            tile.agent().load("load", ring[counter * turns])

    bench.run(issue)
    assert [(each.filename, f"at most {overlap} of" in str(each.message)) for each in recwarn] == (
        [(__file__, True)] if overlap else []
    )
