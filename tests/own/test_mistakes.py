"""The manual's kernel with one student's mistake at a time: each gets one message, with the line."""

import pytest
from manual import saved_file

SOUND = saved_file("docs/own-kernel.md", "my_kernel.py")
CASE = ("--arch", "toy", "--kernel", "mine.py", "--m", 64, "--n", 32, "--k", 128)

LOAD_A = 'agent.load("load", a[step], k=k, wait=a.free, signal=a.full)'
STORE = 'agent.store("store", acc[0], signal=acc.free)'
DRAIN = 'agent.drain("matrix")'


def looped(statement):
    return f"with tile.loop(4) as counter: {statement}"


# What is replaced, by what, the text of the line that is blamed, and words of the message.
MISTAKES = {
    "syntax": ("def issue(tile):", "def issue(tile)", "def issue", "SyntaxError: expected ':'"),
    "import": ("import simgemm", "import simgem", "import", "No module named 'simgem'"),
    "exit": ("import simgemm", "raise SystemExit(3)", "raise", "SystemExit"),
    "name": ("agent.drain", "agnet.drain", "agnet", "NameError"),
    "pipe": ('"load", a[', '"laod", a[', "laod", "Did you mean 'load'?"),
    "drained pipe": (DRAIN, 'agent.drain("cube")', "cube", "Unknown pipe 'cube'"),
    "unable pipe": ('mma("matrix"', 'mma("vector"', "agent.mma", "it has no macs_per_cycle.f16"),
    "buffer": ('"d", "acc"', '"d", "regs"', "regs", "Unknown buffer 'regs'"),
    "tensor": ('"A", "a"', '"A", "x"', '"x"', "Unknown tensor 'x'"),
    "type": ("problem.acc_dtype", '"f33"', "f33", "Unknown type 'f33'"),
    "narrow sums": (
        ", dtype=problem.acc_dtype",
        "",
        "agent.mma",
        "adds in f32, but the ring 'acc' holds f16",
    ),
    "too large": ("p.tile_n), slots=p.stages", "p.tile_n), slots=200", "slots=200", "does not fit sram"),
    "outside the slot": ("a[step], k=k, wait", "a[step], wait", "a[step], wait", "columns 0:128 of 'A'"),
    "outside later": (
        DRAIN,
        looped('agent.load("load", a[0].at(0, counter * 16), k=(0, 16))'),
        "tile.loop",
        "columns 0:64 of 'A'",
    ),
    "ring for slot": ('"load", a[step]', '"load", a', '"load", a,', "not the whole ring 'A'"),
    "ring in mma": ("b[step], acc[0]", "b[step], acc", "agent.mma", "not the whole ring 'acc'"),
    "ring for semaphore": ("wait=a.free", "wait=a", "wait=a,", "'A' is not a list"),
    "slot for semaphore": ("wait=a.free", "wait=[a[0]]", "wait=[a", "Only a semaphore"),
    "swapped": ("a[step], b[step]", "b[step], a[step]", "agent.mma", "hold b, a and d"),
    "start for span": ("a[step], k=k, wait", "a[step], k=first, wait", "k=first", "(start, length)"),
    "fraction": ("k = (first, ", "k = (first / 1, ", LOAD_A, "0.0 is not one"),
    "start": ('else "zero"', 'else "0"', "agent.mma", "start = '0'"),
    "never zeroed": ('else "zero"', 'else "keep"', "agent.mma", "start='zero'"),
    "never loaded": (LOAD_A, "pass", "agent.mma", "'A', which no op ever fills"),
    "never stored": (STORE, "pass", "program.phase", "stores the output d"),
    "too few steps": ("range(0, tile.k,", "range(0, tile.k - 32,", "program.phase", "196,608 of the 262,144"),
    "too few tiles": ("((problem.m,", "((32,", "program.phase", "1,024 of the 2,048 elements"),
    "grid": ("(p.tile_m, p.tile_n), batch", "(p.tile_m,), batch", "TileGrid", "(rows, columns)"),
    "no each_tile": ("phase.each_tile(issue)", "pass", "program.phase", "issues nothing"),
    "no signal": (", signal=a.full", "", "agent.mma", "Deadlock: this line waits for 'A full'"),
    "waits too soon": (
        "agent.wait(acc.free)",
        "agent.wait(acc.free, acc.free)\n            agent.signal(acc.free)",
        "agent.wait",
        "Deadlock: the agent 'main' waits for 'acc free'",
    ),
    "next tile": (", signal=acc.free", "", "agent.wait", "its waits number 2 and its signals 0"),
    "function": (DRAIN, 'agent.vector("vector", "mish", [acc[0]], acc[0])', "mish", "function 'mish'"),
    "arguments": (DRAIN, 'agent.vector("vector", "add", [acc[0]], acc[0])', '"add"', "2 slots, not 1"),
    "counter equals": (DRAIN, looped("1 if counter == 0 else 2"), "tile.loop", "all its iterations"),
    "counter as truth": (DRAIN, looped("1 if counter else 2"), "tile.loop", "all its iterations"),
    "counter compared": (DRAIN, looped("0 < counter"), "tile.loop", "all its iterations"),
    "counter in range": (DRAIN, looped("range(counter)"), "tile.loop", "all its iterations"),
    "counter wrapped": (DRAIN, looped("a[counter % 2]"), "tile.loop", "wraps round by itself"),
    "counter after": (
        DRAIN,
        looped('pass\n            agent.load("load", a[counter], k=k)'),
        "a[counter]",
        "has ended",
    ),
    "fractional loop": (DRAIN, "with tile.loop(tile.k / 32): pass", "tile.loop", "4.0 times"),
}


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def with_change(old, new, *flags, command="run"):
        assert old in SOUND
        (tmp_path / "mine.py").write_text(SOUND.replace(old, new, 1))
        outcome = cli(command, *CASE, *flags)
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
        return outcome.err

    return with_change


def line_of(text, source):
    return source.count("\n", 0, source.index(text)) + 1


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_traced_to_its_line(run, mistake):
    old, new, blamed, words = MISTAKES[mistake]
    message = run(old, new)
    assert message.startswith(f"simgemm: mine.py, line {line_of(blamed, SOUND.replace(old, new, 1))}: ")
    assert words in message
    assert message.count("mine.py") == 1


@pytest.mark.parametrize("flags", [(), ("--fast",), ("--verify",)])
def test_a_circular_wait_names_both_lines(run, flags):
    message = run("wait=a.free, signal=a.full", "wait=b.full, signal=[a.full, b.full]", *flags)
    assert "Deadlock" in message
    assert f"'load a, line {line_of(LOAD_A, SOUND)}' on load waits for 'B full'" in message
    assert f"'mma, line {line_of('agent.mma', SOUND)}' on matrix waits for 'A full'" in message


def test_a_fault_in_the_search_space_is_traced_too(run):
    message = run("for s in (1, 2, 3, 4)", "for s in depths", command="tune")
    assert f"line {line_of('for s in', SOUND)}: NameError" in message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(simgemm.Kernel)", "", "must define one subclass of simgemm.Kernel, not 0"),
        ("def build", "def biuld", "needs a method build"),
        ("(simgemm.Values)", "", "subclass of simgemm.Values"),
        ("stages: simgemm", "k: simgemm", "cannot have k in its Params"),
    ],
)
def test_a_malformed_class_is_refused(run, old, new, words):
    assert words in run(old, new)


def test_an_endless_kernel_is_stopped(run, monkeypatch):
    monkeypatch.setattr("simgemm.kernels.user.watcher.MAX_WRITTEN_OPS", 1000)
    assert "limit of 1,000 ops" in run(DRAIN, "while True: agent.signal(a.free)")
