import numpy as np
import pytest

from simgemm.numerics.layout import LAYOUT_NAMES, Layout, matrix_layout
from simgemm.values.storage import Packed

LAYOUTS = {name: matrix_layout(name, 40, 50, 16) for name in LAYOUT_NAMES}
LAYOUTS["pairs"] = Layout((40, (2, 25)), (2, (1, 80)))
LAYOUTS["deep"] = Layout(((2, (4, 5)), (5, 10)), ((5, (10, 400)), (1, 40)))


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("block", [np.s_[0:40, 0:50], np.s_[16:32, 16:48], np.s_[3:37, 7:8], np.s_[0:0, 5:9]])
def test_a_block_lies_where_the_layout_says_and_nowhere_else(name, block):
    layout, matrix = LAYOUTS[name], np.arange(1, 2001).reshape(40, 50)
    flat, expected = np.zeros((2, layout.span), int)
    packed = Packed(layout, flat)
    packed.write(*block, matrix[block])
    expected[layout.offsets(range(40), range(50))[block]] = matrix[block]
    np.testing.assert_array_equal(flat, expected)
    np.testing.assert_array_equal(packed.read(*block), matrix[block])


def test_the_documented_offset_in_nz():
    layout = matrix_layout("fractal-nz", 20, 40, 16)
    flat = np.zeros(layout.span)
    Packed(layout, flat).write(slice(17, 18), slice(19, 20), np.ones((1, 1)))
    assert np.flatnonzero(flat).tolist() == [787]
