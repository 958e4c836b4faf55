"""Levels that a file adds, and names of parts that a chip lacks."""

import pytest

from simgemm import SimgemmError, estimate
from simgemm.arch import load_arch, with_changes

CACHE = "gb_per_s = 9000\ncapacity_bytes"


def extending(tmp_path, text, parent="h100-sxm"):
    (tmp_path / "mine.toml").write_text(f'extends = "{parent}"\n{text}\n')
    return tmp_path / "mine.toml"


@pytest.mark.parametrize(
    ("text", "order"),
    [
        (f"[memory.l3]\n{CACHE} = 500_000_000", "gpc l2 l3 dram"),
        (f"[memory.dram]\ngb_per_s = 99\n[memory.l3]\n{CACHE} = 500_000_000", "gpc l2 l3 dram"),
        (f"[memory.near]\n{CACHE} = 1_000_000", "gpc near l2 dram"),
        (f"[memory.l1]\n{CACHE} = 65536\nshared_by_cores = 1", "l1 gpc l2 dram"),
        ("[memory.link]\ngb_per_s = 900", "gpc l2 link dram"),
        ("[memory.dram]\ncapacity_bytes = 1_000_000_000\n[memory.host]\ngb_per_s = 60", "gpc l2 dram host"),
    ],
)
def test_an_added_level_takes_its_place(tmp_path, text, order):
    assert " ".join(load_arch(extending(tmp_path, text)).memory) == order


def test_an_added_cache_spares_the_main_memory(tmp_path):
    arch = extending(tmp_path, f"[memory.l3]\n{CACHE} = 500_000_000", "toy")
    moved = estimate(arch=arch, m=64, n=64, k=64, l2="warm").bytes_moved
    assert moved["dram"] <= 64 * 64 * 2 < moved["l3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[memory.hbm3]\ngb_per_s = 9000", "Did you mean memory.dram"),
        ('[pipes.matrix]\narithmetic = "h1000"', "Did you mean 'h100'"),
        ("[pipes.load.bytes_per_cycle_to]\nsrem = 4", "Unknown buffer 'srem'"),
        ('default_kernel = "simpel"', "Did you mean 'simple'"),
    ],
)
def test_show_refuses_what_cannot_run_as_meant(cli, tmp_path, text, message):
    outcome = cli("show", extending(tmp_path, text, "toy"))
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize(
    ("arch", "key", "message"),
    [
        ("h100-sxm", "hbm.gb_per_s", "Did you mean 'dram.gb_per_s'"),
        ("kunpeng-920f", "memory.dram.gb_per_s", "Did you mean 'ddr.gb_per_s'"),
        ("h100-sxm", "l3.gb_per_s", r"'l3' \(l3.gb_per_s, set\). Accepted"),
        ("h100-sxm", "clock_ghz", "another unit"),
        ("h100-sxm", "launch_ms", "another unit"),
    ],
)
def test_a_suggestion_never_means_something_else(arch, key, message):
    with pytest.raises(SimgemmError, match=message):
        with_changes(load_arch(arch), {key: 2})
