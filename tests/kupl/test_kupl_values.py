"""Whole GEMMs through packing, blocking and either form of the atom give the unit's bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simgemm
from simgemm.kernels.arm.sme.atoms import ATOMS
from simgemm.numerics.formats import FORMATS


def matrix(random, dtype, *shape):
    values = random.integers(-128, 128, shape) if dtype.startswith("int") else random.standard_normal(shape)
    return values.astype(FORMATS[dtype].storage)


def assert_bits_of_matmul(atom, m, n, k, starts_from_c=False, **values):
    atom, random = ATOMS[atom], np.random.default_rng(1)
    a, b = matrix(random, atom.dtype, m, k), matrix(random, atom.dtype, k, n)
    c = matrix(random, atom.acc_dtype, m, n) if starts_from_c else None
    start = {"c": c, "beta": 1, "c_dtype": atom.acc_dtype} if starts_from_c else {}
    result = simgemm.estimate(arch="kunpeng-920f", atom=atom.name, a=a, b=b, **start, **values)
    expected = simgemm.matmul(a, b, arch="kunpeng-920f", acc=c, instruction_k=atom.step_k)
    assert not result.races
    assert result.output.tobytes() == expected.tobytes()


@pytest.mark.parametrize("expand_atoms", [False, True])
@pytest.mark.parametrize("name", ATOMS)
def test_every_atom_on_a_ragged_gemm(name, expand_atoms):
    atom = ATOMS[name]
    tile = (2 * atom.m, 2 * atom.n, max(4, atom.k))
    assert_bits_of_matmul(name, atom.m + 3, atom.n + 5, 7, tile=tile, expand_atoms=expand_atoms)


@settings(max_examples=25)
@given(st.data())
def test_any_blocking_gives_the_same_bits(data):
    name = data.draw(st.sampled_from(sorted(ATOMS)))
    za_tiles = data.draw(st.integers(1, ATOMS[name].za_tiles))
    atom = ATOMS[name].on_tiles(za_tiles)
    layouts = st.sampled_from(["row", "column", "fractal-nz"])
    assert_bits_of_matmul(
        name,
        *(data.draw(st.integers(1, most)) for most in (5 * atom.m, 5 * atom.n, 50)),
        starts_from_c=data.draw(st.booleans()),
        za_tiles=za_tiles,
        tile=[size * data.draw(st.integers(1, 4)) for size in (atom.m, atom.n, 4 * atom.k)],
        threads=data.draw(st.integers(1, 3)),
        layout_a=data.draw(layouts),
        layout_b=data.draw(layouts),
        prepacked=data.draw(st.sampled_from(["none", "a", "b", "both"])),
        expand_atoms=False,
    )


@pytest.mark.parametrize("za_tiles", [1, 3, 6])
def test_fewer_tiles_instruction_by_instruction(za_tiles):
    assert_bits_of_matmul("MMA_32x16x1_F64F64F64", 32, 16, 12, True, za_tiles=za_tiles, layout_a="column")


@pytest.mark.parametrize(
    "values",
    [
        {"alpha": 0.5, "beta": -2, "has_bias": True},
        {"beta": 1},
        {"split_k": 3, "tile_k": 16, "beta": 0.5},
        {"split_k": 2, "tile_k": 50, "k": 101},
        {"batch": 3, "dtype": "int8", "threads": 2},
        {"m": 3, "n": 70, "k": 1500, "threads": 4, "dtype": "f64"},
    ],
)
def test_epilogues_splits_and_batches(values):
    result = simgemm.simulate(**{"arch": "apple-m4", "m": 70, "n": 40, "k": 90} | values, verify=True)
    assert result.verified
