"""Does bad input from Python raise SimgemmError, and does a result's case give that result again?"""

import json
import pickle

import numpy as np
import pytest

import simgemm
from simgemm.kernels.generic.simple import Simple
from simgemm.support import files

CASE = {"arch": "toy", "m": 64, "n": 64, "k": 64}


class Mine(Simple):
    name = "mine"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simgemm.simulate(CASE), "as keywords"),
        (lambda: simgemm.simulate(**CASE | {"m": 10**5000}), "over 100 digits"),
        (lambda: simgemm.simulate(**CASE, set={"cores": True}), "cores = True"),
        (lambda: simgemm.simulate(**CASE).timeline(width=10**9), "limit of 10,000"),
        (lambda: simgemm.simulate(**CASE).save_trace(None), "must be the path"),
        (lambda: simgemm.simulate(**CASE).save_html("."), "not a plain file"),
        (lambda: simgemm.load_matrix("a\0b"), "must be the path"),
        (lambda: simgemm.compare(**CASE, vs=3), "must be a list"),
        (lambda: simgemm.compare(**CASE, vs=[{1: 2}]), "must be text"),
        (lambda: simgemm.sweep(**CASE, stages=range(1, 10**30)), "the limit is 1,000,000"),
        (lambda: simgemm.sweep(**CASE, stages=[1, 2], output=3), "output = 3"),
        (lambda: simgemm.tune(**CASE, top=float("nan")), "top = nan"),
        (lambda: simgemm.workload({"hidden_size": 8}, arch="toy"), "must be the path"),
        (lambda: simgemm.validate(["times.csv"]), "must be the path"),
        (lambda: simgemm.calibrate("times.csv", hold_out="some"), "hold_out"),
    ],
)
def test_bad_input(folder, call, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        call()


def test_numpy_values_and_any_collection_are_taken():
    assert simgemm.estimate(**CASE, tile=np.array([16, 32, 64])).case["tile_k"] == 64
    for stages in ({2, 1}, iter([1, 2]), np.arange(1, 3)):
        assert [point["case"]["stages"] for point in simgemm.sweep(**CASE, stages=stages)] == [1, 2]


@pytest.mark.parametrize(
    "values",
    [
        *({"scenario": name} for name in files.shipped("scenario")),
        *(
            {"arch": name, "m": 1000, "n": 776, "k": 520, "set": {"clock_mhz": 900}}
            for name in ("ascend-910b1", "ascend-950pr", "mtt-s4000", "mtt-s5000", "apple-m4", "h100-sxm")
        ),
        {"scenario": "case.toml", "set": {"dram.gb_per_s": 7}},
        CASE | {"kernel": Mine},
    ],
)
def test_a_results_case_gives_the_same_result(folder, values):
    first = simgemm.estimate(**values)
    again = simgemm.estimate(**pickle.loads(pickle.dumps(first.case)))
    assert (json.dumps(again.case), again.time_us) == (json.dumps(first.case), first.time_us)
