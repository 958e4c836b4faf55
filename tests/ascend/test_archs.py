import tomllib

import pytest

from simgemm.arch import load_arch
from simgemm.arch.schema import flatten
from simgemm.support import files

PARTS = {
    "ascend-910b1": (24, 1850, 192),
    "ascend-910b2": (24, 1800, 192),
    "ascend-910b3": (20, 1800, 192),
    "ascend-910b4": (20, 1500, 96),
    "ascend-910b4-1": (20, 1500, 168),
    "ascend-910-9391": (24, 1850, 192),
    "ascend-910-9381": (24, 1800, 192),
    "ascend-910-9372": (20, 1800, 192),
    "ascend-910-9362": (20, 1500, 168),
    "ascend-950pr": (32, 1650, 128),
    "ascend-950pr-28": (28, 1650, 128),
    "ascend-950pr-9599": (36, 1800, 128),
}


@pytest.mark.parametrize("name", PARTS)
def test_each_part_has_its_cores_clock_and_l2_and_a_source_for_every_number(name):
    arch = load_arch(name)
    assert (arch.cores, arch.clock_mhz, arch.memory["l2"].capacity_bytes >> 20) == PARTS[name]
    stated = tomllib.loads(files.shipped("arch")[name].read_text())
    stated.pop("accuracy", None)
    numbers = [key.removesuffix(".value") for key, value in flatten(stated) if type(value) in (int, float)]
    assert all(arch.provenance[key].source for key in numbers)
