"""The guide's four steps through `simgemm.kupl`."""

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT

import simgemm
from simgemm import SimgemmError, kupl

# From KUPL's manual: m, n, the atom's k, w, the type, and the strides of A and B.
SHEET = {
    "MMA_32x16x1_F64F64F64": (32, 16, 1, 1, np.float64, (1, 32), (16, 1)),
    "MMA_32x16x512_F64F64F64": (32, 16, 512, 1, np.float64, (1, 32), (16, 1)),
    "MMA_16x64x2_BF16BF16F32": (16, 64, 2, 2, ml_dtypes.bfloat16, (2, (1, 32)), ((1, 128), 2)),
    "MMA_16x64x1_BF16BF16F32": (16, 64, 1, 1, ml_dtypes.bfloat16, (1, 16), (64, 1)),
    "MMA_16x64x4_INT8INT8INT32": (16, 64, 4, 4, np.int8, (4, (1, 64)), ((1, 256), 4)),
    "MMA_32x32x4_INT8INT8INT32": (32, 32, 4, 4, np.int8, (4, (1, 128)), ((1, 128), 4)),
    "KP36_32x32x2_BF16BF16F32": (32, 32, 2, 2, ml_dtypes.bfloat16, (2, (1, 64)), ((1, 64), 2)),
    "MMA_32x32x1_F32F32F32": (32, 32, 1, 1, np.float32, (1, 32), (32, 1)),
    "MMA_32x32x2_F16F16F32": (32, 32, 2, 2, np.float16, (2, (1, 64)), ((1, 64), 2)),
}
SUMS = {np.float64: "F64", np.int8: "INT32"}
F64 = "MMA_32x16x1_F64F64F64"


def operands(atom, a, b, c):
    """The tiled MMA and store, and tensors over data that is packed here without simgemm."""
    m, n, atom_k, w, dtype, stride_a, stride_b = SHEET[atom]
    k = a.shape[1]
    depth = kupl.make_shape(w, k // w) if w > 1 else k
    packed_a = a.astype(dtype).reshape(m, k // w, w).transpose(1, 0, 2).copy()
    packed_b = b.astype(dtype).reshape(k // w, w, n).transpose(0, 2, 1).copy()
    return (
        kupl.make_tiled_mma(atom, kupl.make_shape(1, 1, k // atom_k)),
        kupl.make_tiled_store(f"STORE_{m}x{n}_{SUMS.get(dtype, 'F32')}", kupl.make_shape(1, 1)),
        kupl.make_tensor(packed_a, kupl.make_layout((m, depth), kupl.make_stride(*stride_a))),
        kupl.make_tensor(packed_b, kupl.make_layout((depth, n), kupl.make_stride(*stride_b))),
        kupl.make_tensor(c, kupl.make_layout((m, n), (n, 1))),
    )


def whole_numbers(atom, k):
    m, n, _, _, dtype, _, _ = SHEET[atom]
    random = np.random.default_rng(0)
    sums = {np.float64: np.float64, np.int8: np.int32}.get(dtype, np.float32)
    return random.integers(-4, 5, (m, k)), random.integers(-4, 5, (k, n)), np.full((m, n), 3, sums)


def test_the_guides_layouts():
    data = np.arange(12)
    by_columns = kupl.make_tensor(data, kupl.make_layout(kupl.make_shape(3, 4), kupl.make_stride(1, 3)))
    by_rows = kupl.make_tensor(data, kupl.make_layout(kupl.make_shape(3, 4), kupl.make_stride(4, 1)))
    assert by_columns[...].tolist() == [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]]
    assert by_rows[1].tolist() == [4, 5, 6, 7]
    by_columns[2, 1] = -1
    assert data[5] == -1


@pytest.mark.parametrize("atom", SHEET)
def test_only_the_store_writes_d(atom):
    a, b, c = whole_numbers(atom, 512)
    mma, store, tensor_a, tensor_b, tensor_c = operands(atom, a, b, c)
    with kupl.Core():
        kupl.tensor_tiled_mma(mma, tensor_c, tensor_a, tensor_b, tensor_c)
        assert (c == 3).all()
        kupl.tensor_tiled_store(store, tensor_c)
    assert np.array_equal(c, a @ b + (0 if atom.startswith("KP36") else 3))


@pytest.mark.parametrize(("atom", "products", "start"), [(F64, 1, 3), ("KP36_32x32x2_BF16BF16F32", 2, 0)])
def test_a_second_call_reloads_c_unless_the_atom_never_loads_it(atom, products, start):
    a, b, c = whole_numbers(atom, 8)
    mma, store, tensor_a, tensor_b, tensor_c = operands(atom, a, b, c)
    with kupl.Core():
        for _ in range(2):
            kupl.mma(mma, tensor_c, tensor_a, tensor_b, tensor_c)
        kupl.copy(store, tensor_c)
    assert np.array_equal(c, products * (a @ b) + start)


@pytest.mark.parametrize("arch", ["kunpeng-920f", "apple-m4"])
def test_the_calls_take_as_long_as_the_scenario(arch):
    mma, store, a, b, c = operands("MMA_32x16x512_F64F64F64", *whole_numbers(F64, 512))
    with kupl.Core(arch) as core:
        cycles = kupl.tensor_tiled_mma(mma, c, a, b, c), kupl.tensor_tiled_store(store, c)
    assert cycles[0] > 4096 and cycles[1] >= 64
    assert core.cycles == sum(cycles)
    assert core.time_us == pytest.approx(simgemm.estimate("kupl-f64", arch=arch).time_us, rel=0.02)


def test_the_emulators_bits():
    atoms = {
        "f64": F64,
        "f32": "MMA_32x32x1_F32F32F32",
        "f16": "MMA_32x32x2_F16F16F32",
        "bf16": "MMA_16x64x2_BF16BF16F32",
        "s8": "MMA_16x64x4_INT8INT8INT32",
    }
    files = sorted((ROOT / "tests" / "data" / "sme").glob("*.npz"))
    assert len(files) == 14
    for file in files:
        atom = "MMA_16x64x1_BF16BF16F32" if file.stem.endswith("k1") else atoms[file.stem.split("_")[0]]
        with np.load(file) as vector:
            a, b = (vector[name].view(SHEET[atom][4]) for name in "ab")
            c, expected = vector["c"], vector["d"]
        in_kernel = simgemm.estimate(
            arch="apple-m4", atom=atom, a=a, b=b, c=c, beta=1, out_dtype=c.dtype.name, tile_k=8
        )
        mma, store, tensor_a, tensor_b, tensor_c = operands(atom, a, b, c)
        kupl.tensor_tiled_mma(mma, tensor_c, tensor_a, tensor_b, tensor_c)
        kupl.tensor_tiled_store(store, tensor_c)
        assert c.tobytes() == expected.tobytes(), file.name
        assert in_kernel.output.tobytes() == expected.tobytes(), file.name


def test_later_names_are_the_same_atoms():
    assert kupl.make_tiled_mma("KP36_32x16x512_F64F64F64") == kupl.make_tiled_mma("MMA_32x16x512_F64F64F64")
    assert kupl.make_tiled_store("KP36_32x16_F64_STORE") == kupl.make_tiled_store("STORE_32x16_F64")


def test_mistakes_say_what_is_needed():
    mma, store, a, b, c = operands(F64, *whole_numbers(F64, 8))
    by_rows = kupl.make_tensor(np.zeros(256), kupl.make_layout((32, 8), (8, 1)))
    single = kupl.make_tensor(np.zeros(256, np.float32), a.layout)
    frozen = kupl.make_tensor(np.frombuffer(bytes(4096)), c.layout)
    wide = kupl.make_tensor(np.zeros(1024, np.float32), kupl.make_layout((16, 64), (64, 1)))
    mistakes = {
        r"needs \(32,8\):\(1,32\)": lambda: kupl.tensor_tiled_mma(mma, c, by_rows, b, c),
        "holds float32.*needs float64": lambda: kupl.tensor_tiled_mma(mma, c, single, b, c),
        "A must come from make_tensor": lambda: kupl.tensor_tiled_mma(mma, c, np.zeros(256), b, c),
        "must come from make_tiled_mma": lambda: kupl.tensor_tiled_mma(store, c, a, b, c),
        "nothing in ZA": lambda: kupl.tensor_tiled_store(store, c),
        "read-only": lambda: kupl.tensor_tiled_store(store, frozen),
        r"must be \(m, n, k\)": lambda: kupl.make_tiled_mma(F64, (2, 0, 1)),
        r"must be \(m, n\)": lambda: kupl.make_tiled_store("STORE_32x16_F64", (1, 2, 1)),
        "the limit is": lambda: kupl.make_tiled_mma("MMA_32x16x512_F64F64F64", (1, 1, 10**6)),
        "Did you mean 'MMA_32x16x512_F64F64F64'": lambda: kupl.make_tiled_mma("MMA_32x16x511_F64F64F64"),
        "needs 256 elements": lambda: kupl.make_tensor(np.zeros(255), a.layout),
        "contiguous": lambda: kupl.make_tensor(np.zeros(512)[::2], a.layout),
        "no SME unit": lambda: kupl.Core("toy"),
    }
    with kupl.Core():
        for message, mistake in mistakes.items():
            with pytest.raises(SimgemmError, match=message):
                mistake()
        kupl.tensor_tiled_mma(mma, c, a, b, c)
        with pytest.raises(SimgemmError, match="Accepted: STORE_32x16_F64"):
            kupl.tensor_tiled_store(kupl.make_tiled_store("STORE_16x64_F32"), wide)


@pytest.mark.parametrize("in_panels", [False, True])
def test_a_larger_shape_is_its_atoms_one_after_another(in_panels):
    def run(down, across):
        m, n, k = 32 * down, 16 * across, 8
        layouts = [((m, k), (1, m)), ((k, n), (n, 1)), ((m, n), (n, 1))]
        if in_panels:
            layouts[:2] = [(((32, down), k), ((1, 32 * k), 32)), ((k, (16, across)), (16, (1, 16 * k)))]
        a, b, c = (kupl.make_tensor(np.arange(m * n) % 7.0, kupl.make_layout(*each)) for each in layouts)
        expected = a[...] @ b[...] + c[...]
        with kupl.Core() as core:
            kupl.mma(kupl.make_tiled_mma("MMA_32x16x1_F64F64F64", (down, across, k)), c, a, b, c)
            kupl.copy(kupl.make_tiled_store("STORE_32x16_F64", (down, across)), c)
        assert np.array_equal(c[...], expected)
        return core.cycles

    one, two, six = run(1, 1), run(1, 2), run(2, 3)
    assert six - one == pytest.approx(5 * (two - one)) and two > 1.5 * one
