"""Do scenario and arch files, as people type them, give the clean file's result or name the cause?"""

import pytest

import simgemm
from simgemm.arch import load_arch, with_changes


def arch_from(folder, text):
    (folder / "mine.toml").write_text(text, encoding="utf-8")
    return load_arch("mine.toml")


def test_an_archs_keys_in_any_case_and_spacing(folder):
    arch = arch_from(
        folder,
        'Extends = "TOY"\n"Clock MHz" = { Value = 500, Mark = "Measured" }\nCORES = 4.0\n'
        '[Pipes.Matrix]\nRole = "Matrix"\nMacs-Per-Cycle.FP16 = 512',
    )
    before = load_arch("toy").numbers()
    changed = {key: value for key, value in arch.numbers().items() if before.get(key) != value}
    assert changed == {"clock_mhz": 500, "cores": 4, "pipes.matrix.macs_per_cycle.f16": 512}
    assert arch.provenance["clock_mhz"].mark == "measured"


def test_a_scenarios_keys_in_any_case_and_spacing(folder):
    (folder / "mine.toml").write_text(
        'Description = "x"\nARCH = "H100_SXM"\nM = 256.0\nN = "256"\nK = 64\nL2 = "Warm"\n'
        '"Tile M" = 64\n[SET]\nClock-MHz = 900'
    )
    clean = simgemm.estimate(
        arch="h100-sxm", m=256, n=256, k=64, l2="warm", tile_m=64, set={"clock_mhz": 900}
    )
    assert simgemm.estimate("mine.toml").case == clean.case


def test_a_bandwidth_in_one_unit_replaces_that_in_the_other(folder):
    from_file = arch_from(folder, 'extends = "toy"\nmemory.dram.gb_per_s = 8')
    for arch in (from_file, with_changes(load_arch("toy"), {"dram.gb_per_s": 8})):
        assert arch.memory["dram"].rate_bytes_per_cycle(1000) == 8


def test_a_new_name_may_differ_from_an_old_one_in_its_digits(folder):
    (folder / "base.toml").write_text('extends = "toy"\nbuffers.bank1.capacity_bytes = 8')
    assert "bank2" in arch_from(folder, 'extends = "base.toml"\nbuffers.bank2.capacity_bytes = 8').buffers


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("clock_mhz = 1500,5", "line 2.*'clock_mhz = 1500,5'.*decimal point"),
        ("default_kernel = simple", "line 2.*needs plain quotes"),
        ("cores = true", "cores = True"),
        ("cores = 2\nCores = 3", "cores is given twice"),
        ("memory.dramm.bytes_per_cycle = 1", "Did you mean 'dram'"),
        ("pipes.matrix.macs_per_cycle.f61 = 1", "Unknown type 'f61'"),
        ("pipes.load.shared_by_cores = 5000", "from 0 to 4,096"),
        ("launch_us = 1e300", "launch_us = 1e"),
        ("pipes = 3", "must be a table"),
        ("cores = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(folder, line, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        arch_from(folder, f'extends = "toy"\n{line}\n')


def test_one_number_set_under_two_names():
    with pytest.raises(simgemm.SimgemmError, match="given twice"):
        with_changes(load_arch("toy"), {"dram.latency_cycles": 1, "memory.dram.latency_cycles": 2})


def test_a_sweeps_file_that_lost_its_axes(cli, folder):
    cli("sweep", "case.toml", "--stages", "1:2", "-o", "out.csv")
    (folder / "out.csv").write_text((folder / "out.csv").read_text().replace(",2,stages,", ",2,,"))
    assert "axes is empty (in out.csv, line 2)" in cli("sweep", "--read", "out.csv").err
