import pytest

from simgemm import SimgemmError
from simgemm.workloads.topologies import read_topology

HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,"
ROW = "one, 10, 8, 3, 1, 4, 16, 1,"


@pytest.fixture
def read(tmp_path):
    def gemms(*lines):
        (tmp_path / "net.csv").write_text("\r\n".join(lines))
        launches = read_topology(tmp_path / "net.csv").launches
        return [(each.name, *map(each.fixed.get, "mnk")) for each in launches]

    return gemms


@pytest.mark.parametrize(
    "lines",
    [
        (HEADER.replace("IFMAP Height", "IFMAP Width"), ROW),
        (HEADER.replace("Channels", "channel"), ROW),
        ("op, H, W, R, S, C, F, U,", ROW),
        ("Layer, sizes,", ROW),
        (HEADER, ROW + "#dw"),
        ("A title above the header", HEADER, ROW, ""),
        (HEADER, ROW + " 2:4,"),
        (HEADER, "", "A network's title,", ROW),
        (
            HEADER.replace("IFMAP Height, IFMAP Width", "IFMAP Width, IFMAP Height"),
            "one, 8, 10, 3, 1, 4, 16, 1,",
        ),
    ],
)
def test_loose_topologies(read, lines):
    assert read(*lines) == [("one", 8 * 8, 16, 12)]


@pytest.mark.parametrize("header", ["L,M,N,K,", "Layer, M dim, N dim, K dim,", ",M,N,K,"])
def test_loose_gemm_topologies(read, header):
    assert read(header, "L0,2,3,4,") == [("L0", 2, 3, 4)]


def test_names_go_before_positions(read):
    assert read("Layer,M,K,N,", "one,2,3,4,") == [("one", 2, 4, 3)]
    with pytest.raises(SimgemmError, match="no column n"):
        read("Layer,M,K,columns,", "one,2,3,4,")


def test_a_first_layer_is_never_taken_for_the_header(read):
    with pytest.raises(SimgemmError, match="no header"):
        read(ROW, ROW)


def test_a_second_stride_and_a_batch_size(read):
    assert read(HEADER, ROW + " 7,") == [("one", 8 * 2, 16, 12)]
    assert read(HEADER + " Batch Size,", ROW + " 7,") == [("one", 7 * 64, 16, 12)]
