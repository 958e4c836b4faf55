import pytest

# It is its own chip, so that the tests do not move with the shipped archs or their measurements.
CHIP = """
cores = 1
clock_mhz = 1000
simple_tile_side = 32
launch_us = { value = 1, fit = [0.1, 10] }

[buffers]
sram.capacity_bytes = 262_144
acc.capacity_bytes = 65_536

[pipes.load]
role = "load"
bytes_per_cycle = 64

[pipes.matrix]
role = "matrix"
macs_per_cycle.f16 = 256
overhead_cycles = { value = 0, fit = [0, 200] }

[pipes.vector]
role = "vector"
elements_per_cycle = { value = 32, fit = [8, 128] }

[pipes.store]
role = "store"
bytes_per_cycle = 64

[memory.dram]
bytes_per_cycle = { value = 64, fit = [8, 128] }
latency_cycles = { value = 100, fit = [20, 1000] }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with chip.toml in it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMGEMM_JOBS", "1")
    (tmp_path / "chip.toml").write_text(CHIP)
    return tmp_path
