"""The values of kupl-mma: their defaults, their spellings, and what is refused."""

import pytest

import simgemm
from simgemm.cases.case import Layer, read_request, resolve

GEMM = {"arch": "kunpeng-920f", "m": 300, "n": 200, "k": 1100, "dtype": "f64"}


def case(**values):
    return resolve(Layer(GEMM | values, "a keyword"))


@pytest.mark.parametrize("shape", [(1, 1, 2), [1, 1, 2], "1x1x2", "(1, 1, 2)"])
def test_atom_shape_multiplies_the_atoms_k(shape):
    assert case(mma_atom_ops="KP36_32x16x512_F64F64F64", mma_atom_shape=shape).values["tile_k"] == 1024


def test_resolved_values_give_the_same_case():
    values = case(dtype="int8", store_atom="STORE_16x64_INT32", tile_k=64).values
    assert (values["atom"], values["atom_shape"]) == ("MMA_16x64x4_INT8INT8INT32", "1x1x16")
    assert resolve(Layer(values, "again")).values == values


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"atom": "MMA_16x64x2_BF16BF16F32"}, "multiplies bf16, not dtype = f64"),
        ({"atom": "MMA_64x64x1_F64F64F64"}, r"Unknown MMA atom.*\(a keyword\)"),
        ({"atom": "32x16x1_F64F64F64", "store_atom": "STORE_16x64_F32"}, "Accepted: STORE_32x16_F64"),
        ({"atom_shape": "2x1x1", "tile_m": 32}, "multiple of 64"),
        ({"atom_shape": "1x1x0"}, r"must be \(m, n, k\)"),
        ({"atom_shape": "1x1x4", "tile_k": 8}, "conflict"),
        ({"dtype": "f32", "za_tiles": 5}, "ZA holds 4 tiles of f32"),
        ({"dtype": "e4m3"}, "cannot multiply e4m3"),
        ({"dtype": "f16", "acc_dtype": "f16"}, "f32"),
        ({"tile_m": 48}, "multiple of 32"),
        ({"dtype": "int8", "tile_k": 6}, "multiple of 4"),
        ({"tile": "512x512x512"}, "has room for 524288"),
        ({"threads": 305}, "has 304 cores"),
        ({"layout_c": "column"}, "row-major D"),
        ({"atom_shape": "1x1x4", "store_atom_shape": "1x2"}, "Accepted: 1x1"),
        ({"stride_a": 1}, "layout_a"),
        ({"arch": "toy", "kernel": "kupl-mma"}, "does not run on toy"),
    ],
)
def test_refusals(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        case(**values)


@pytest.mark.parametrize(
    "given", [{}, {"dtype": "int8", "arch": "apple-m4"}, {"atom_shape": "1x1x64", "za_tiles": 3}]
)
def test_the_search_space_is_small_and_legal(given):
    request = read_request(Layer(GEMM | given, "a keyword"))
    points = list(request.family.search_space(request.problem, request.arch, request.given))
    assert 10 < len(points) <= 400
    for point in points:
        assert request.changed(point).complete().values.items() >= (point | given).items()


def test_the_source_has_the_manuals_strides():
    source = case(dtype="bf16", tile_k=64).kernel.source()
    assert "make_stride(Int<2>{}, make_stride(Int<1>{}, Int<32>{}))" in source
    assert "make_stride(make_stride(Int<1>{}, Int<128>{}), Int<2>{})" in source
    assert "Ops<MMA_16x64x2_BF16BF16F32>{}, make_shape(Int<1>{}, Int<1>{}, Int<32>{})" in source
    assert not any(case(dtype="bf16").kernel.objections())
    assert "no 32 x 32 atom for f32" in next(case(dtype="f32").kernel.objections())


def test_the_scenario_verifies_from_the_command_line(cli):
    outcome = cli("run", "kupl-f64", "--verify", "--k", 16, "--za-tiles", 4, "--json")
    assert outcome.status == 0 and '"verified": true' in outcome.out


def test_the_shapes_along_m_and_n_set_the_tile_and_each_other():
    result = simgemm.simulate(
        arch="kunpeng-920f", dtype="f64", m=70, n=50, k=9, atom_shape="2x3x4", verify=True
    )
    assert [result.case[name] for name in ("tile_m", "tile_n", "store_atom_shape")] == [64, 48, "2x3"]
    assert result.verified
