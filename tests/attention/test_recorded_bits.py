"""Outputs that an H100 gave, for odd tilings, extreme scores and rows that see no key."""

import hashlib
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import simgemm

DATA = Path(__file__).parents[1] / "data" / "attention"
SETS = json.loads((DATA / "recorded.json").read_text("utf-8"))


def run(seed, query_factor, sha256=None, **case):
    random, held = np.random.RandomState(seed), {"bf16": ml_dtypes.bfloat16, "f16": np.float16}[case["dtype"]]
    query, key, value = (
        random.standard_normal((case.get("batch", 1), case[heads], case[length], case["head_dim"])).astype(
            "f"
        )
        for heads, length in (("heads", "q_len"), ("kv_heads", "kv_len"), ("kv_heads", "kv_len"))
    )
    arrays = {"query": query * np.float32(query_factor), "key": key, "value": value}
    return simgemm.simulate(
        arch="h100-sxm", **{name: each.astype(held) for name, each in arrays.items()}, **case
    )


@pytest.mark.parametrize(
    "recorded", [each for each in SETS if "sha256" in each], ids=lambda each: str(each["seed"])
)
def test_every_bit(recorded):
    result = run(**recorded)
    bits = np.where(np.isnan(result.output.astype("f")), np.uint16(0x7FFF), result.output.view(np.uint16))
    assert hashlib.sha256(bits.tobytes()).hexdigest() == recorded["sha256"]
    assert result.trust.bits.startswith("matches silicon")


@pytest.mark.parametrize(
    "recorded", [each for each in SETS if "sha256" not in each], ids=lambda each: str(each["seed"])
)
def test_split_keys_are_a_declared_model_that_is_off_in_few_elements(recorded):
    result = run(**recorded)
    assert result.case["split_kv"] > 1
    assert (
        np.mean(result.output.view(np.uint16) != np.load(DATA / "flash_split.npz")[str(recorded["seed"])])
        < 0.002
    )
    assert result.trust.bits.startswith("a declared model")
