"""Columns that say something under another name, or in another unit."""

import pytest

from simgemm import SimgemmError, validate
from simgemm.support.tables import read_table


def predict(cli, folder, columns, cells, *flags):
    (folder / "a.csv").write_text(f"arch,m,n,k,{columns}\ntoy,32,32,32,{cells}\n")
    return cli("predict", folder / "a.csv", *flags)


@pytest.mark.parametrize(
    ("columns", "cells", "name"),
    [
        ("gemm_dtype", "fp8", "dtype"),
        ("Data Type", "w8a8", "dtype"),
        ("precision", "bf16", "dtype"),
        ("dtype,gemm_dtype", ",bf16", "dtype"),
        ("dtype,outputType", "f16,f32", "out_dtype"),
        ("dtype,weight_dtype", "f16,int8", "dtype_b"),
        ("batch_size", "4", "batch"),
        ("num_batches", "4", "batch"),
        ("B", "4", "batch"),
        ("transposeA", "1", "layout_a"),
        ("b_order", "ColumnMajor", "layout_b"),
        ("layout", "NT", "layout_b"),
        ("use_bias", "true", "has_bias"),
        ("k_splits", "2", "split_k"),
        ("pipeline_stages", "3", "stages"),
        ("tile_size", "32x32x32", "tile"),
        ("impl", "simple", "kernel"),
        ("num_cores", "2", "set.cores"),
    ],
)
def test_a_column_that_stands_for_a_missing_value_is_refused(cli, folder, columns, cells, name):
    outcome = predict(cli, folder, columns, cells)
    assert outcome.status == 2 and f"stand for {name}," in outcome.err and "line 2" in outcome.err


@pytest.mark.parametrize(
    ("columns", "cells", "flags"),
    [
        ("my_batch_size,my_dtype", "4,fp8", []),
        ("batch,batch_size", "1,4", []),
        ("gemm_dtype", "fp8", ["--dtype", "f16"]),
        ("batch_size", "", []),
        ("type,layer,kernel_name,batch_id,host_threads,count", "attention,q,nvjet,7,4,2", []),
    ],
)
def test_other_columns_pass_through(cli, folder, columns, cells, flags):
    assert predict(cli, folder, columns, cells, *flags).status == 0


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("time_ms", "0.0125"),
        ("Time (ns)", "12500"),
        ("time_s", "1.25e-5"),
        ("timeMs", "0.0125"),
        ("latency [\u00b5s]", "12.5"),
        ("kernel_time_ms", "0.0125"),
    ],
)
def test_a_time_is_read_in_its_column_s_unit(folder, column, cell):
    (folder / "a.csv").write_text(f"arch,m,n,k,{column}\ntoy,32,32,32,{cell}\n", encoding="utf-8")
    assert validate(folder / "a.csv").rows[0]["time_us"] == 12.5


@pytest.mark.parametrize(
    ("columns", "message"),
    [("times,a", "by their unit"), ("time,a", "by their unit"), ("time_ms,latency_us", "several columns")],
)
def test_a_time_s_unit_is_never_guessed(folder, columns, message):
    (folder / "a.csv").write_text(f"arch,m,n,k,{columns}\ntoy,32,32,32,1,2\n")
    with pytest.raises(SimgemmError, match=message):
        validate(folder / "a.csv")


@pytest.mark.parametrize(
    "above",
    [
        "# m, n, k are sizes\nm,n,k\n",
        "# m, n, k\n\nRun 7\nm;n;k\n",
        "Sizes are m, n, k\nm,n,k\n",
        "# m, n, k are sizes\n# m,n,k\n",
        "m,n,k\n# m, n, k, in elements\n",
    ],
)
def test_a_remark_about_the_columns_is_not_their_header(folder, above):
    (folder / "a.csv").write_text(above + ("1;2;3\n" if ";" in above else "1,2,3\n"))
    (row,) = read_table(folder / "a.csv", "mnk").rows
    assert [row.integer(name) for name in "mnk"] == [1, 2, 3]


def test_a_later_header_does_not_hide_the_rows_above_it(folder):
    (folder / "a.csv").write_text("# m,n,k\n1,2,3\nm,n,k\n4,5,6\n")
    rows = read_table(folder / "a.csv", "mnk").rows
    assert (rows[0].text("m"), rows[-1].text("m")) == ("1", "4")


def test_control_codes_are_printed_spelt_out_and_kept_in_files(cli, folder):
    note = "a\x1b[2J\x07\x9bb"
    (folder / "a.csv").write_text(
        f"arch,m,n,k,time_us,id,{note}\ntoy,32,32,32,5,{note},x\n{note}.toml,32,32,32,5,,\n", encoding="utf-8"
    )
    path = folder / "a.csv"
    outcomes = [cli("predict", path), cli("validate", path, "--by", "id"), cli("show", f"{note}.toml")]
    for text in [*(each.out + each.err for each in outcomes), str(validate(path, by="id"))]:
        assert r"a\x1b[2J\x07\x9bb" in text and not set("\x1b\x07\x9b") & set(text)
    assert read_table(folder / "a-predicted.csv", "mnk").rows[0].text("id") == note
