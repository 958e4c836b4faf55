"""Checks an output against a float64 product that shares no code with the simulator."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program import Program


@dataclass(frozen=True)
class Verification:
    passed: bool
    largest_error: float

    def __str__(self) -> str:
        return (
            f"{'passed' if self.passed else 'FAILED'}: largest error {self.largest_error:.3g} against float64"
        )


def verify(program: Program, inputs: Mapping[str, Array], output: Array) -> Verification:
    problem = program.problem
    wide = {name: values.astype(np.float64) for name, values in inputs.items()}
    for name in ("a", "b"):
        if scale := program.tensors.get(f"scale_{name}"):
            factors = wide[scale.name].repeat(scale.groups[0], 1).repeat(scale.groups[1], 2)
            wide[name] *= factors[:, : wide[name].shape[1], : wide[name].shape[2]]
    exact = problem.alpha * wide["a"] @ wide["b"] + problem.beta * wide.get("c", 0) + wide.get("bias", 0)
    error = np.abs(output.astype(np.float64) - exact)
    magnitude = np.abs(wide["a"]) @ np.abs(wide["b"]) + np.abs(exact)
    rounding = np.abs(exact) * 2.0 ** -program.tensors["d"].format.fraction_bits
    return Verification(bool((error <= rounding + magnitude * 2.0**-20).all()), float(error.max()))
