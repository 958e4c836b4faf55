"""Each matrix unit's arithmetic, by the name that an arch gives it."""

from dataclasses import dataclass

from simgemm.errors import unknown
from simgemm.numerics.formats import Array, Format


@dataclass(frozen=True)
class Unit:
    name: str
    trust: str
    """How far its bits can be trusted, as results say it."""

    def trust_for(self, dtype: str) -> str:
        return self.trust

    def accumulate(self, acc: Array, a: Array, b: Array, formats: tuple[Format, Format, Format]) -> None:
        """Add `a @ b` to `acc` in place. All three are carriers of `formats`: A's, B's, the accumulator's."""
        from simgemm.numerics.chain import multiply_add_chain

        multiply_add_chain(acc, a, b)


UNITS = {
    unit.name: unit
    for unit in (
        Unit("fma-chain", "declared model: one fused multiply-add for each k, in rising order"),
        Unit("ascend-cube", "declared model: the cube's inner rounding is unpublished"),
        *(
            Unit(name, "declared model: one fused multiply-add for each k, in rising order")
            for name in ("ascend-cube-a5", "musa-mma", "h100", "v100", "a100", "ada", "b200", "sme", "sme-k1")
        ),
    )
}


def unit_named(name: str) -> Unit:
    if name not in UNITS:
        raise unknown("matrix unit", name, UNITS)
    return UNITS[name]
