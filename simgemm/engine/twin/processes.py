"""The model's processes as state machines. They skip only wakes at which the model changes nothing.

All are in one file because numba notices a change only in the file of the function that it caches. In each,
`phase` is the lowered phase, `s` the state, and `rows` the trace so far. There is no `:=`, which numba
miscompiles.
"""

from typing import Any

from simgemm.engine.lowered import (
    BLOCK,
    BLOCK_START,
    CLUSTER,
    DRAIN,
    DRAINED,
    FIRST_SEMAPHORE,
    GRID,
    ISSUE,
    LOOP,
    NEXT,
    NONE,
    NOT_STARTED,
    OWN_PIPE,
    PIPE_BUSY,
    QUEUE_FULL,
    SIGNAL,
    TRAILED,
    WAIT,
    Lowered,
)
from simgemm.engine.twin.state import DELAYED, IDLE, ISSUING, NEVER, NO_ROOM, READY, WAITING, State
from simgemm.numerics.compiled.jit import inlined, unchecked, unsigned

_ENDED = -1
"""An op's `outstanding` once it has ended."""


@inlined
def _set_key(s: State, rank: int, key: int) -> None:
    wakes, one = s.wakes, unsigned(1)
    node = unsigned(rank + (1 << s.rank_bits))
    wakes[node] = key
    while node > one:
        key = min(key, wakes[node ^ one])
        node >>= one
        wakes[node] = key


@inlined
def _wake(s: State, rank: int, tick: int) -> None:
    """Of a process that is not due to wake. Most wake at once, and one such stays out of the tree."""
    key = tick << s.rank_bits | rank
    if s.wakes[0] == NEVER and tick == s.tallies[2]:
        s.wakes[0] = key
    else:
        _set_key(s, rank, key)


# Links


@inlined
def _catch_up(link: Any, now: int) -> None:
    link.virtual = link.virtual + (now - link.stamp) / max(link.weight, 1.0) if link.size else 0.0
    link.stamp = now


@inlined
def _link_due(s: State, link: Any) -> Any:
    return link.stamp + max(
        int((s.transfers[link.first].finish - link.virtual) * max(link.weight, 1.0) + 0.5), 0
    )


@inlined
def _send(phase: Lowered, s: State, number: int, level: int, ticks: float, row: int, now: int) -> None:
    core, flow, heap = s.pipes[number].core, s.flows[number, level], s.transfers
    link = s.links[phase.link_of[core, level]]
    _catch_up(link, now)
    if not flow.backlog:
        link.weight += phase.weight_of[core, level]
        flow.finish = link.virtual
    flow.backlog += 1
    flow.finish += ticks
    first, at = link.first, link.size
    link.size += 1
    while at and heap[first + ((at - 1) >> 1)].finish > flow.finish:
        heap[first + at] = heap[first + ((at - 1) >> 1)]
        at = (at - 1) >> 1
    sent = heap[first + at]
    sent.finish, sent.pipe, sent.row = flow.finish, number, row


@inlined
def _pop_transfer(s: State, link: Any) -> None:
    heap, first, at = s.transfers, link.first, 0
    link.size -= 1
    size = link.size
    last = heap[first + size].finish
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += (child + 1 < size) & (heap[first + child + 1].finish < heap[first + child].finish)
        if heap[first + child].finish >= last:
            break
        heap[first + at] = heap[first + child]
        at = child
    heap[first + at] = heap[first + size]


@inlined
def _serve(phase: Lowered, s: State, rows: Any, rank: int, now: int) -> Any:
    link = s.links[rank]
    _catch_up(link, now)
    head, level = s.transfers[link.first], link.level
    served = max(head.finish, link.virtual + 0.5 / max(link.weight, 1.0))
    while link.size and head.finish <= served:
        number, row = head.pipe, head.row
        _pop_transfer(s, link)
        flow = s.flows[number, level]
        flow.backlog -= 1
        if not flow.backlog:
            link.weight -= phase.weight_of[s.pipes[number].core, level]
        if row != NONE:
            op = rows[row]
            if now > op.release:
                op.release, op.limit = now, level
            op.outstanding -= 1
            if not op.outstanding:
                _release_moved(phase, s, rows, number, now)
    return _link_due(s, link) if link.size else NEVER


# Semaphores


@inlined
def _count_of(phase: Lowered, s: State, flag: Any, place: int, tile: int) -> Any:
    semaphore, semaphores = phase.semaphores[flag.semaphore], len(phase.semaphores)
    if semaphore.scope == BLOCK or semaphore.barrier:
        return s.counts[place * semaphores + flag.semaphore]
    if semaphore.scope == CLUSTER:
        return s.counts[s.places[place].leader * semaphores + flag.semaphore]
    index = 0 if flag.column == NONE else phase.data[tile, flag.column]
    return s.counts[len(s.places) * semaphores + semaphore.first_count + index]


@inlined
def _receive(phase: Lowered, s: State, rows: Any, rank: int, visible_at: int, giver: int, token: int) -> None:
    """Note what a signal means to the process that takes it. Ops that trail are linked through its token."""
    if rank >= s.first_agent:
        agent = s.agents[rank - s.first_agent]
        agent.state = READY
        if visible_at > agent.since:
            agent.waited_for, agent.reason = giver, FIRST_SEMAPHORE + agent.semaphore
        return
    pipe = s.pipes[rank - s.first_start]
    op = rows[pipe.queued]
    if visible_at > op.start:
        op.start, op.waited_for, op.reason = visible_at, giver, FIRST_SEMAPHORE + pipe.semaphore
    if token != NONE and s.tokens[token].piece and rows[giver].outstanding != _ENDED:
        op.outstanding += 1
        note = s.tokens[token]
        note.trailer, note.next = pipe.queued, rows[giver].trailers
        note.piece = phase.ops[op.template].hold // phase.semaphores[pipe.semaphore].pieces
        rows[giver].trailers = token


@inlined
def _give(
    phase: Lowered, s: State, rows: Any, count: Any, visible_at: int, giver: int, timed: bool, leads: bool
) -> None:
    token = NONE
    if timed:
        token = s.tallies[1]
        s.tallies[1] += 1
        made = s.tokens[token]
        made.visible_at, made.giver, made.next, made.piece = visible_at, giver, NONE, leads
    waiter = count.first_waiter
    if waiter != NONE:
        count.first_waiter = s.next_waiter[waiter]
        _receive(phase, s, rows, waiter, visible_at, giver, token)
        _wake(s, waiter, visible_at)
    elif not timed:
        count.ready += 1
    elif count.first_token == NONE:
        count.first_token = count.last_token = token
    else:
        s.tokens[count.last_token].next = token
        count.last_token = token


@inlined
def _acquire(phase: Lowered, s: State, rows: Any, count: Any, rank: int, now: int) -> Any:
    """When the process can go on."""
    if count.ready:
        count.ready -= 1
        return now
    token = count.first_token
    if token != NONE:
        taken = s.tokens[token]
        count.first_token = taken.next
        _receive(phase, s, rows, rank, taken.visible_at, taken.giver, token)
        return max(now, taken.visible_at)
    s.next_waiter[rank] = NONE
    if count.first_waiter == NONE:
        count.first_waiter = rank
    else:
        s.next_waiter[count.last_waiter] = rank
    count.last_waiter = rank
    return NEVER


@inlined
def _signal(
    phase: Lowered, s: State, rows: Any, flag: Any, place: int, tile: int, giver: int, now: int
) -> None:
    semaphore, semaphores = phase.semaphores[flag.semaphore], len(phase.semaphores)
    count, gathers = _count_of(phase, s, flag, place, tile), semaphore.barrier and semaphore.scope != BLOCK
    first, stop, step = place, place + 1, 1
    if gathers:
        count.arrivals += 1
        first, stop = 0, len(s.places)
        if semaphore.scope == CLUSTER:
            step, first = phase.resident, s.places[place].leader
            stop = first + phase.clusters.shape[1] * step
        for member in range(first, stop, step):
            if (
                s.places[member].used
                and s.counts[member * semaphores + flag.semaphore].arrivals <= count.passed
            ):
                return
    timed = semaphore.latency > 0 or semaphore.pieces > 0
    while first < stop:
        if s.places[first].used:
            if gathers:
                count = s.counts[first * semaphores + flag.semaphore]
                count.passed += 1
            _give(phase, s, rows, count, now + semaphore.latency, giver, timed, False)
        first += step


@inlined
def _reset(count: Any, initial: int) -> None:
    count.ready, count.arrivals, count.passed = initial, 0, 0
    count.first_token = count.first_waiter = NONE


# Pipes. One list links a pipe's ops in the order of issue: those ending, those moving, and those queued.


@inlined
def _release_moved(phase: Lowered, s: State, rows: Any, number: int, now: int) -> None:
    pipe = s.pipes[number]
    while pipe.moving_count and not rows[pipe.moving].outstanding:
        row = pipe.moving
        op = rows[row]
        release = max(int(op.release), now)
        if pipe.moving_count >= phase.pipe_kinds[pipe.kind].in_flight and release > pipe.free_at:
            pipe.free_at, pipe.last_op = release, row
        pipe.moving, pipe.moving_count = op.next, pipe.moving_count - 1
        latency, power = int(op.end), phase.queueing_powers[pipe.kind]
        end = release + latency
        queued = release - int(op.start) - phase.ops[op.template].hold
        if power > 1 and queued > 0:
            end = (
                release
                - queued
                + int((float(queued) ** power + float(latency) ** power) ** (1 / power) + 0.5)
            )
        end = pipe.last_end = max(end, release, pipe.last_end)
        op.release, op.end = release, end
        if not pipe.ending_count:
            pipe.ending = row
        pipe.ending_count += 1
        if pipe.ends_idle:
            pipe.ends_idle = False
            _wake(s, s.first_end + number, end)
        if pipe.state == NO_ROOM:
            pipe.state = READY
            _wake(s, s.first_start + number, now)


@inlined
def _send_all(phase: Lowered, s: State, op: Any, priced: Any, number: int, row: int, now: int) -> None:
    wave, stream, levels = phase.traffic_row[op.tile], priced.stream, phase.link_of.shape[1]
    traffic, most = phase.traffic, 1 / priced.multicast
    latency, far_factor = traffic[wave, stream, levels], 1
    if priced.fetch_steps > 1:
        fetches = (priced.first_step + op.iteration) % priced.fetch_steps == 0
        latency, far_factor = latency if fetches else priced.hit_latency, priced.fetch_steps * fetches
    op.end += int(latency)
    op.release = now + int(priced.hold * traffic[wave, stream, levels + 1] + 0.5)
    for level in range(priced.levels):
        share = min(traffic[wave, stream, level], most) * (far_factor if level > priced.fetch_level else 1)
        if share > 0:
            op.outstanding += 1
            ticks = phase.link_ticks[op.template, level, 0] * share
            ticks += phase.link_ticks[op.template, level, 1]
            posted = level > priced.last_awaited_level
            if posted:
                _send(phase, s, number, level, 0.0, row, now)
            _send(phase, s, number, level, ticks, NONE if posted else row, now)
            link = phase.link_of[s.pipes[number].core, level]
            key = _link_due(s, s.links[link]) << s.rank_bits | link
            if key != s.wakes[link + (1 << s.rank_bits)]:
                _set_key(s, link, key)


@inlined
def _start_ops(phase: Lowered, s: State, rows: Any, rank: int, now: int) -> Any:
    number = rank - s.first_start
    pipe = s.pipes[number]
    while pipe.queued != NONE:
        row = pipe.queued
        op = rows[row]
        priced, place = phase.ops[op.template], s.agents[op.agent].place
        if pipe.state != WAITING:
            if now < pipe.free_at:
                return pipe.free_at
            if pipe.moving_count >= phase.pipe_kinds[pipe.kind].in_flight:
                pipe.state = NO_ROOM
                return NEVER
            if now > op.start:
                op.start, op.waited_for, op.reason = now, pipe.last_op, PIPE_BUSY
            pipe.state, pipe.flag = WAITING, priced.first_wait
        while pipe.flag < priced.first_signal:
            flag = phase.flags[pipe.flag]
            pipe.flag, pipe.semaphore = pipe.flag + 1, flag.semaphore
            wake = _acquire(phase, s, rows, _count_of(phase, s, flag, place, op.tile), rank, now)
            if wake > now:
                return wake
        pipe.state, pipe.queued = READY, op.next
        # Until it is released, `end` holds its latency.
        op.release, op.end, op.limit = now + priced.hold, priced.latency, OWN_PIPE
        if priced.levels:
            _send_all(phase, s, op, priced, number, row, now)
        pipe.free_at, pipe.last_op = int(op.release), row
        pipe.booked_until = max(pipe.booked_until, pipe.free_at)
        if not pipe.moving_count:
            pipe.moving = row
        pipe.moving_count += 1
        _release_moved(phase, s, rows, number, now)
        for at in range(priced.first_signal, priced.flags_end):
            flag = phase.flags[at]
            semaphore = phase.semaphores[flag.semaphore]
            if semaphore.pieces:
                first_piece = now + priced.hold // semaphore.pieces + semaphore.latency
                _give(phase, s, rows, _count_of(phase, s, flag, place, op.tile), first_piece, row, True, True)
    pipe.state = IDLE
    return NEVER


@inlined
def _end_ops(phase: Lowered, s: State, rows: Any, rank: int, now: int) -> Any:
    pipe = s.pipes[rank - s.first_end]
    while pipe.ending_count:
        row = pipe.ending
        op = rows[row]
        if op.end > now:
            return int(op.end)
        pipe.ending, pipe.ending_count, op.outstanding = op.next, pipe.ending_count - 1, _ENDED
        token = op.trailers
        while token != NONE:
            note = s.tokens[token]
            trailer = rows[note.trailer]
            if trailer.limit != NOT_STARTED and now + note.piece > trailer.release:
                trailer.release, trailer.limit, trailer.waited_for = now + note.piece, TRAILED, row
            trailer.outstanding -= 1
            number = phase.pipe_of[s.agents[trailer.agent].core, phase.ops[trailer.template].pipe]
            _release_moved(phase, s, rows, number, now)
            token = note.next
        priced, agent = phase.ops[op.template], s.agents[op.agent]
        for at in range(priced.first_signal, priced.flags_end):
            if not phase.semaphores[phase.flags[at].semaphore].pieces:
                _signal(phase, s, rows, phase.flags[at], agent.place, op.tile, row, now)
        s.pending[op.agent, pipe.kind] -= 1
        if (
            agent.state == NO_ROOM
            and agent.pipe == pipe.kind
            and s.pending[op.agent, pipe.kind] <= agent.allowed
        ):
            if now > agent.since:
                agent.waited_for, agent.reason = row, agent.why
            agent.state = DELAYED
            _wake(s, s.first_agent + op.agent, now)
    pipe.ends_idle = True
    return NEVER


# Agents and blocks


@inlined
def _enter(phase: Lowered, agent: Any, tile: int) -> None:
    """Go to the first tile from this one on in which the agent has anything to do."""
    while tile != NONE and phase.entries[phase.script[tile], agent.name] == NONE:
        tile = phase.following[tile]
    agent.tile, agent.state = tile, READY
    if tile != NONE:
        agent.at = phase.entries[phase.script[tile], agent.name]


@inlined
def _start_cluster(phase: Lowered, s: State, leader: int, after: int, now: int) -> None:
    size, names = phase.clusters.shape[1], phase.entries.shape[1]
    queue = phase.queue_of[leader // phase.resident // size]
    cluster = s.queues[queue, 0]
    if cluster == s.queues[queue, 1]:
        return
    s.queues[queue, 0] += 1
    for member in range(size):
        place, tile = leader + member * phase.resident, phase.clusters[cluster, member]
        s.places[place].leader, s.places[place].used = leader, tile != NONE
        for semaphore in range(len(phase.semaphores)):
            _reset(s.counts[place * len(phase.semaphores) + semaphore], phase.semaphores[semaphore].initial)
        for name in range(names if tile != NONE else 0):
            agent = s.agents[place * names + name]
            agent.place, agent.core, agent.name = place, place // phase.resident, name
            agent.waited_for, agent.reason = after, BLOCK_START
            _enter(phase, agent, tile)
            s.places[leader].running += 1
            _wake(s, s.first_agent + place * names + name, now)
        while tile != NONE:
            s.core_of_tile[tile] = place // phase.resident
            tile = phase.following[tile]


@inlined
def _must_drain(s: State, number: int, pipe: int, allowed: int, why: int, now: int) -> bool:
    if s.pending[number, pipe] <= allowed:
        return False
    agent = s.agents[number]
    agent.state, agent.pipe, agent.allowed, agent.why, agent.since = NO_ROOM, pipe, allowed, why, now
    return True


@inlined
def _issue(phase: Lowered, s: State, rows: Any, number: int, template: int, now: int) -> None:
    agent, priced, row = s.agents[number], phase.ops[template], s.tallies[0]
    s.tallies[0] += 1
    op = rows[row]
    op.issue = op.start = now
    op.iteration, op.template, op.tile, op.agent = agent.iteration, template, agent.tile, number
    op.waited_for, op.reason, op.limit, op.outstanding = agent.waited_for, agent.reason, NOT_STARTED, 0
    op.next = op.trailers = NONE
    s.pending[number, priced.pipe] += 1
    own = phase.pipe_of[agent.core, priced.pipe]
    pipe = s.pipes[own]
    if pipe.last != NONE:
        rows[pipe.last].next = row
    pipe.last, pipe.booked_until = row, max(pipe.booked_until, now) + priced.hold
    if pipe.queued == NONE:
        pipe.queued = row
    if pipe.state == IDLE:
        pipe.state = READY
        _wake(s, s.first_start + own, max(now, pipe.free_at))
    if priced.queued >= 0 and pipe.booked_until - priced.queued > now:
        agent.waited_for, agent.reason, agent.lag = row, QUEUE_FULL, pipe.booked_until - priced.queued - now


@inlined
def _walk(phase: Lowered, s: State, rows: Any, rank: int, now: int) -> Any:
    number = rank - s.first_agent
    agent = s.agents[number]
    while agent.tile != NONE:
        code = phase.code[agent.at]
        if agent.state == READY:
            delay, agent.lag, agent.state = code.delay + agent.lag, 0, DELAYED
            if delay:
                if code.opcode == ISSUE:
                    # Room in a queue can only grow while its agent sleeps.
                    kind = phase.ops[code.operand].pipe
                    if s.pending[number, kind] < phase.pipe_kinds[kind].queue_depth:
                        delay, agent.state = delay + phase.pipe_kinds[kind].issue, ISSUING
                return now + delay
        if code.opcode == ISSUE:
            if agent.state == DELAYED:
                kind = phase.ops[code.operand].pipe
                if _must_drain(s, number, kind, phase.pipe_kinds[kind].queue_depth - 1, QUEUE_FULL, now):
                    return NEVER
                if phase.pipe_kinds[kind].issue:
                    agent.state = ISSUING
                    return now + phase.pipe_kinds[kind].issue
            _issue(phase, s, rows, number, code.operand, now)
        elif code.opcode == WAIT:
            flag = phase.flags[code.operand]
            agent.state, agent.since, agent.semaphore = WAITING, now, flag.semaphore
            count = _count_of(phase, s, flag, agent.place, agent.tile)
            wake = _acquire(phase, s, rows, count, rank, now)
            if wake > now:
                agent.at += 1
                return wake
        elif code.opcode == SIGNAL:
            _signal(phase, s, rows, phase.flags[code.operand], agent.place, agent.tile, agent.waited_for, now)
        elif code.opcode == DRAIN:
            if _must_drain(s, number, code.operand, code.number, DRAINED, now):
                return NEVER
        elif code.opcode == LOOP:
            trips = code.number if code.column == NONE else phase.data[agent.tile, code.column]
            if trips > 0:
                s.loops[number, agent.depth, 0], s.loops[number, agent.depth, 1] = 0, trips
                agent.depth, agent.iteration = agent.depth + 1, agent.iteration * trips
            else:
                agent.at = code.operand - 1
        elif code.opcode == NEXT:
            depth = agent.depth - 1
            s.loops[number, depth, 0] += 1
            if s.loops[number, depth, 0] < s.loops[number, depth, 1]:
                agent.at, agent.iteration = code.operand - 1, agent.iteration + 1
            else:
                agent.depth, agent.iteration = depth, agent.iteration // s.loops[number, depth, 1]
        else:
            _enter(phase, agent, phase.following[agent.tile])
            continue
        agent.at, agent.state = agent.at + 1, READY
    for kind in range(len(phase.pipe_kinds)):
        if _must_drain(s, number, kind, 0, DRAINED, now):
            return NEVER
    agent.state = IDLE
    return NEVER


@inlined
def _set_up(phase: Lowered, s: State) -> None:
    for core in range(len(phase.pipe_of) - 1, -1, -1):
        for kind in range(len(phase.pipe_kinds)):
            pipe = s.pipes[phase.pipe_of[core, kind]]
            pipe.core, pipe.kind, pipe.ends_idle = core, kind, True
            pipe.last = pipe.queued = pipe.last_op = NONE
        for level in range(phase.link_of.shape[1]):
            s.links[phase.link_of[core, level]].level = level
    stop = len(s.counts)
    for number in range(len(phase.semaphores) - 1, -1, -1):
        semaphore = phase.semaphores[number]
        if semaphore.scope == GRID and not semaphore.barrier:
            first = len(s.places) * len(phase.semaphores) + semaphore.first_count
            for count in range(first, stop):
                _reset(s.counts[count], semaphore.initial)
            stop = first
    for place in range(phase.resident):
        for group in range(len(phase.queue_of)):
            _start_cluster(
                phase, s, group * phase.clusters.shape[1] * phase.resident + place, NONE, phase.start
            )


@unchecked
def run_phase(phase: Lowered, s: State, rows: Any) -> None:
    _set_up(phase, s)
    while True:
        key = min(s.wakes[0], s.wakes[1])
        if key == NEVER:
            return
        in_tree = key != s.wakes[0]
        if not in_tree:
            s.wakes[0] = NEVER
        rank, now = key & ((1 << s.rank_bits) - 1), key >> s.rank_bits
        s.tallies[2] = now
        if rank >= s.first_agent:
            wake = _walk(phase, s, rows, rank, now)
        elif rank >= s.first_start:
            wake = _start_ops(phase, s, rows, rank, now)
        elif rank >= s.first_end:
            wake = _end_ops(phase, s, rows, rank, now)
        else:
            wake = _serve(phase, s, rows, rank, now)
        if in_tree or wake != NEVER:
            _set_key(s, rank, NEVER if wake == NEVER else wake << s.rank_bits | rank)
        if rank >= s.first_agent and s.agents[rank - s.first_agent].state == IDLE:
            agent = s.agents[rank - s.first_agent]
            leader = s.places[agent.place].leader
            s.places[leader].running -= 1
            if not s.places[leader].running:
                _start_cluster(phase, s, leader, agent.waited_for, now)
