import json

import ml_dtypes
import numpy as np
import pytest

FP4_CODES = {-1: 0b1010, 0: 0, 1: 0b0010}


def write_sample(folder, m, n, k, dtype="mxfp4"):
    """Files in the samples' format, with the golden output worked out by numpy alone."""
    random = np.random.default_rng(19)
    for name in ("input", "output"):
        (folder / name).mkdir()
    operands = []
    for name, rows in (("x1", m), ("x2", n)):
        values = random.integers(-1, 2, (rows, k), np.int8)
        if dtype == "mxfp4":
            codes = np.array([FP4_CODES[value] for value in (-1, 0, 1)], np.uint8)[values + 1]
            stored = codes[:, ::2] + 16 * codes[:, 1::2]
        else:
            stored = values.astype(np.float16).astype(np.float16 if dtype == "f16" else ml_dtypes.float8_e5m2)
        stored.tofile(folder / f"input/{name}_gm.bin")
        operands.append(values.astype(np.float32))
        if dtype != "f16":
            scales = random.integers(127, 130, (rows, k // 32), np.uint8)
            scales.tofile(folder / f"input/{name}_scale_gm.bin")
            operands[-1] *= (1 << (scales - 127)).repeat(32, axis=1)
    golden = (operands[0] @ operands[1].T).astype(np.float32 if dtype == "f16" else ml_dtypes.bfloat16)
    golden.tofile(folder / "output/golden.bin")
    return golden


@pytest.mark.parametrize(
    ("dtype", "case"),
    [
        ("mxfp4", ["pto-mxfp4"]),
        ("mxfp8_e5m2", ["--arch", "ascend-950pr", "--dtype", "mxfp8_e5m2"]),
        ("f16", ["--arch", "ascend-910b1", "--out-dtype", "f32"]),
    ],
)
def test_a_samples_files_give_the_shape_and_the_golden_bits(cli, tmp_path, dtype, case):
    write_sample(tmp_path, 40, 300, 1088, dtype)
    status, out, _ = cli("run", *case, "--pto-data", tmp_path, "--json")
    report = json.loads(out)
    assert (status, report["verified"], report["verification"]["golden_different"]) == (0, True, 0)
    assert [report["case"][name] for name in ("kernel", "m", "n", "k")] == ["pto-gemm", 40, 300, 1088]


@pytest.mark.parametrize(("spoilt", "status"), [(4, 0), (5, 1)])
def test_one_element_in_a_thousand_may_differ(cli, tmp_path, spoilt, status):
    golden = write_sample(tmp_path, 40, 100, 64)
    golden[0, :spoilt] = 1e6
    golden.tofile(tmp_path / "output/golden.bin")
    outcome = cli("run", "pto-mxfp4", "--pto-data", tmp_path)
    assert outcome.status == status
    assert f"{spoilt} of 4,000 elements differ" in outcome.out


@pytest.mark.parametrize(
    ("spoil", "flags", "message"),
    [
        (lambda folder: (folder / "output/golden.bin").unlink(), [], "golden.bin: there is no such file"),
        (lambda folder: (folder / "input/x2_gm.bin").write_bytes(bytes(7)), [], "x2_gm.bin has 7"),
        (lambda folder: (folder / "input/x1_gm.bin").write_bytes(b""), [], "x1_gm.bin has 0"),
        (None, ["--dtype", "f16"], "holds scales"),
        (None, ["--m", "8"], "m = 8 contradicts"),
        (None, ["--a", "a.npy"], "--pto-data"),
    ],
)
def test_files_that_do_not_fit_are_refused(cli, tmp_path, spoil, flags, message):
    write_sample(tmp_path, 16, 32, 64)
    if spoil:
        spoil(tmp_path)
    status, _, error = cli("run", "pto-mxfp4", "--pto-data", tmp_path, *flags)
    assert status == 2
    assert message in " ".join(error.split())


def test_the_report_has_the_guides_four_columns(cli):
    report = json.loads(cli("run", "pto-mxfp4", "--fast", "--json").out)
    pipes = {"TMATMUL": "cube", "TLOAD": "mte2", "TEXTRACT": "mte1", "TSTORE": "fixpipe"}
    assert report["details"]["Ratio columns"] == {
        title: report["pipes"][pipe]["busy"] for title, pipe in pipes.items()
    }
    assert (
        f"{report['pipes']['fixpipe']['busy']:.1%}"
        in cli("run", "pto-mxfp4", "--fast").out.split("TSTORE")[1]
    )


@pytest.mark.full
def test_the_guides_whole_case_is_bit_identical_to_the_golden_rule(cli, tmp_path):
    write_sample(tmp_path, 2040, 8100, 8192)
    status, out, _ = cli("run", "pto-mxfp4", "--pto-data", tmp_path)
    assert status == 0
    assert "identical to golden.bin" in out
