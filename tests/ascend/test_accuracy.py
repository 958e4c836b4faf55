"""The model against the published measurements."""

from statistics import mean

import pytest

from benchmarks.ascend_accuracy import distinct_pairs, grades, rows_of, share_errors, time_errors
from simgemm.arch import load_arch


@pytest.fixture(scope="module")
def rows():
    return rows_of("a2", "a5")


@pytest.fixture(scope="module")
def variants():
    return rows_of("variants")


def test_times_of_the_variants(variants):
    graded = [row for row in variants if grades("variants")[row["id"]] in "AB"]
    assert len(graded) == 39
    assert mean(time_errors(graded)) <= 12


def test_times_and_pipe_shares_of_grades_a_and_b(rows):
    assert len(rows) == 72
    assert mean(time_errors(rows)) <= 8
    assert mean(share_errors(rows)) <= 6


def test_before_and_after_pairs_come_out_in_order(rows, variants):
    assert mean(right for *_, right in distinct_pairs(rows + variants)) >= 0.95


def test_the_archs_state_the_errors_that_they_have(rows, variants):
    rows = rows + variants
    for arch, kernel in {(row["arch"], row["kernel"]) for row in rows}:
        errors = time_errors(row for row in rows if (row["arch"], row["kernel"]) == (arch, kernel))
        stated = load_arch(arch).accuracy[kernel]
        assert (stated.rows, stated.mean_error_percent) == (len(errors), pytest.approx(mean(errors), abs=0.5))


def test_the_mxfp4_tables_shares_and_its_jump_in_tstore():
    table = rows_of("pto-mxfp4")
    assert mean(share_errors(table)) <= 6
    assert [row["n"] for row in table[-2:]] == [8192, 8100]
    assert table[-1]["predicted_busy.fixpipe"] > 2 * table[-2]["predicted_busy.fixpipe"]


def test_the_mxfp4_tables_times_are_those_of_two_waves():
    assert mean(time_errors(rows_of("pto-mxfp4", arch="ascend-950pr-28"))) <= 15
