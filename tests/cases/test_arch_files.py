"""Do arch files load, extend each other and take changes, and does each mistake get a clear message?"""

import pytest

from simgemm import SimgemmError
from simgemm.arch import load_arch, with_changes
from simgemm.support import files


@pytest.fixture
def write(tmp_path):
    def write_arch(text, name="mine"):
        path = tmp_path / f"{name}.toml"
        path.write_bytes(text.encode())
        return path

    return write_arch


@pytest.mark.parametrize("name", files.shipped("arch"))
def test_every_shipped_arch_loads_under_its_name(name):
    arch = load_arch(name.upper())
    assert arch.name == name
    assert arch.description


def test_a_variant_changes_only_what_it_names(write):
    arch = load_arch(write('extends = "toy"\ncores = 4\n[pipes.matrix]\nmacs_per_cycle.f16 = 512'))
    changed = {
        key: value for key, value in arch.numbers().items() if load_arch("toy").numbers()[key] != value
    }
    assert changed == {"cores": 4, "pipes.matrix.macs_per_cycle.f16": 512}
    assert arch.name == "mine"


def test_a_new_value_loses_its_parents_source_and_accuracy_but_keeps_its_bounds(write):
    write(
        'extends = "toy"\nlaunch_us = { value = 2, mark = "measured", source = "a card", fit = [1, 3] }\n'
        "[accuracy.simple]\nmean_error_percent = 1\nrows = 9\nfitted = false",
        "parent",
    )
    assert load_arch(write('extends = "parent.toml"')).provenance["launch_us"].source == "a card"
    child = load_arch(write('extends = "parent.toml"\nlaunch_us = 2.5'))
    assert child.provenance["launch_us"].model_dump() == {"mark": "assumed", "source": "", "fit": (1, 3)}
    assert not child.accuracy


def test_a_byte_order_mark_and_crlf_change_nothing(write):
    assert load_arch(write('\ufeffextends = "toy"\r\ncores = 3\r\n')).cores == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "mine.toml"', r"circular: mine\.toml -> mine\.toml"),
        ('extends = "tay"', "Unknown arch 'tay'.*Did you mean 'toy'"),
        ('extends = "gone.toml"', r"Cannot read .*gone\.toml"),
        ('extends = "toy"\ncors = 2', r"Unknown key 'cors'.*mine\.toml.*Did you mean 'cores'"),
        ('extends = "toy"\ncores = 0', r"cores = 0 .*mine\.toml.*greater than 0"),
        ('extends = "toy"\ncores = 1.5', "cores = 1.5"),
        ('extends = "toy"\nmemory.dram.bytes_per_cycle = 0', "dram.bytes_per_cycle = 0"),
        ('extends = "toy"\nmemory.dram.bytes_per_cycle = nan', "dram.bytes_per_cycle = nan"),
        (
            'extends = "toy"\nmemory.dram = { gb_per_s = 5, bytes_per_cycle = 6 }',
            "exactly one of bytes_per_cycle and gb_per_s",
        ),
        ('extends = "toy"\ncores = { value = 2, mark = "guessed" }', "guessed.*documented"),
        ('extends = "toy"\nformat_version = 3', "format_version 3; this simgemm reads 1"),
        ('extends = "toy"\ncores = ', "not valid TOML"),
        ("cores = 1", "clock_mhz is missing"),
    ],
)
def test_a_mistake_in_a_file_is_named(write, text, message):
    with pytest.raises(SimgemmError, match=message):
        load_arch(write(text))


@pytest.mark.parametrize(
    "changes",
    [{"memory.dram.latency_cycles": 7}, {"dram.latency_cycles": "7"}, {"dram": {"latency_cycles": 7}}],
)
def test_a_change_may_use_any_unambiguous_ending_and_leaves_the_original(changes):
    arch = with_changes(load_arch("toy"), changes)
    assert arch.memory["dram"].latency_cycles == 7
    assert arch.changes == {"memory.dram.latency_cycles": 7}
    assert load_arch("toy").memory["dram"].latency_cycles == 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"latency_cycles": 1}, "could mean any of: .*memory.dram.latency_cycles"),
        ({"core": 2}, "Did you mean 'cores'"),
        ({"cores": -1}, "cores = -1"),
        ({"clock_mhz": "fast"}, "clock_mhz = 'fast'"),
    ],
)
def test_a_mistaken_change_is_named(changes, message):
    with pytest.raises(SimgemmError, match=message):
        with_changes(load_arch("toy"), changes)
