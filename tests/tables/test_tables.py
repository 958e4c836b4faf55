import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simgemm import SimgemmError
from simgemm.support import tables
from simgemm.support.journal import Journal
from simgemm.support.tables import read_table, write_table

KNOWN = ["m", "tile_m", "time_us"]


def table_of(folder, text):
    path = folder / "t.csv"
    path.write_bytes(text.encode())
    return read_table(path, KNOWN)


@pytest.mark.parametrize(
    "text",
    [
        "m,tile_m,time_us\n4096,128,1.5\n8,,20\n",
        "\ufeffm,tile_m,time_us\r\n4096,128,1.5\r\n8,,20",
        "m,tile_m,time_us\r4096,128,1.5\r8,,20\r",
        "sep=;\nm;tile_m;time_us\n4096;128;1,5\n8;;20\n",
        "m\ttile_m\ttime_us\n4096\t128\t1,5\n8\t\t20\n",
        ' M , Tile M ,"Time (us)"\n 4096 , 128, "1,5"\n8, ,20\n',
        "time_us,m,tile_m,,\n1.5,4096,128,\n\n,,,,\n20,8\n",
        'Timings, "final\narch,toy\n\nm,tile_m,time_us\n4096.0,1.28e2,1.50\nm,tile_m,time_us\n8,,20\n',
        'm,tile_m,time_us\n"4,096",128,1.5\n# a remark, in two cells\n8,,20\n',
        "m;tile_m;time_us\n4.096;128,0;1,500\n8;;20,0\n",
        "# m,tile_m,time_us\n4\u202f096,128,1.5\n8,,20\n",
        ",m,tile_m,time_us\n0,4096,128.0,1.5\n1,8,,20\n",
    ],
)
def test_files_as_people_save_them_give_the_same_numbers(tmp_path, text):
    rows = table_of(tmp_path, text).rows
    found = [(row.integer("m"), row.integer("tile_m"), row.number("time_us")) for row in rows]
    assert found == [(4096, 128, 1.5), (8, None, 20)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m;time_us\n\n8;1,234\n", r"'1,234' \(in .*t.csv, line 3\) is ambiguous"),
        ("m;time_us\n1.000;3\n", r"m = '1.000' .* is ambiguous"),
        ("m,time_us\n8,1,5\n", "line 2 has more cells"),
        ("m,tile_m,time_us\n8,8,1\n8,8", "line 3 stops after 2 of 3"),
        ('m,time_us\n8,"1\n9,2\n', "line 2: a quote is never closed"),
        ("m,time_us,M\n8,1,8\n", "twice: 'm' and 'M'"),
        ("m,time_us\n8.5,1\n", "must be a whole number"),
        ("m,time_us\n8,nan\n", "must be a number"),
        ("8,1\n", "has no header"),
        ("\n", "is empty"),
    ],
)
def test_what_cannot_be_read_for_sure_is_named(tmp_path, text, message):
    with pytest.raises(SimgemmError, match=message):
        for row in table_of(tmp_path, text).rows:
            row.integer("m"), row.number("time_us")


def test_too_many_rows_are_refused(tmp_path):
    with pytest.raises(SimgemmError, match="limit of 1,000,000 rows"):
        table_of(tmp_path, "m,time_us\n" + "1,1\n" * (tables.MAX_TABLE_ROWS + 200))


@given(st.text("=+-@'\",;\t\n #a1.\u4e2d").map(str.strip))
def test_text_reads_back_unchanged_and_is_never_a_formula(tmp_path, text):
    path = tmp_path / "t.csv"
    write_table(path, ["m", "time_us", "notes"], [{"m": 1, "time_us": -2.5, "notes": text}], force=True)
    assert read_table(path, KNOWN).rows[0].cells == ("1", "-2.5", text)
    with path.open(encoding="utf-8", newline="") as file:
        cell = list(csv.reader(file))[1][2]
    if cell.startswith(("=", "+", "-", "@")):
        float(cell)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def rows():
        yield {"m": 2}
        raise KeyboardInterrupt

    write_table(tmp_path / "t.csv", ["m", "notes"], [{"m": 1, "notes": "=1+1"}])
    with pytest.raises(KeyboardInterrupt):
        write_table(tmp_path / "t.csv", ["m"], rows())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["m,notes\n1,'=1+1\n"]


def test_a_journal_survives_being_cut_at_any_byte(tmp_path):
    journal = Journal(tmp_path / "out.csv")
    journal.add("a", {"time_us": 12.5})
    journal.add("b", 345)
    whole = journal.path.read_bytes()
    for length in range(len(whole) + 1):
        journal.path.write_bytes(whole[:length])
        Journal(tmp_path / "out.csv").add("c", 6)
        expected = {"a": {"time_us": 12.5}} if b"12.5}]" in whole[:length] else {}
        expected |= {"b": 345} if b"345]" in whole[:length] else {}
        assert Journal(tmp_path / "out.csv").saved == expected | {"c": 6}


def test_another_file_is_not_taken_for_a_journal(tmp_path):
    (tmp_path / "out.csv.journal").write_text("Dear diary")
    with pytest.raises(SimgemmError, match="not a journal"):
        Journal(tmp_path / "out.csv")
