import pytest

import simgemm
from simgemm.arch import load_arch, with_changes
from simgemm.kernels.ascend.cube.vector_cores import VectorCores


def test_a_change_to_the_first_vector_core_reaches_the_second():
    arch = with_changes(
        load_arch("ascend-910b1"), {"vector.elements_per_cycle": 8, "ub.capacity_bytes": 4096}
    )
    assert (arch.pipes["vector1"].elements_per_cycle, arch.capacity_bytes("ub1")) == (8, 4096)
    with pytest.raises(simgemm.SimgemmError):
        with_changes(arch, {"vector1.elements_per_cycle": 16})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[pipes.vector1]\nelements_per_cycle = 3", "give elements_per_cycle for vector"),
        ('[pipes.third]\nsame_as = "nothing"', "must be an entry with numbers"),
    ],
)
def test_a_copy_takes_its_numbers_from_one_place(tmp_path, text, message):
    (path := tmp_path / "mine.toml").write_text(f'extends = "ascend-910b1"\n{text}\n')
    with pytest.raises(simgemm.SimgemmError, match=message):
        load_arch(path)


@pytest.mark.parametrize(
    ("name", "direct", "passes"), [("ascend-910b3", False, 5.5), ("ascend-950pr", True, 9.5)]
)
def test_paths_and_rates_by_generation(name, direct, passes):
    vectors = VectorCores(load_arch(name))
    assert (vectors.fixpipe_reaches_ub, vectors.ub_reaches_l1) == (direct, direct)
    assert vectors.passes(1, exp=1, divide=1, narrow=1) == passes
    assert [vectors.shares(rows) for rows in (5, 1)] == [[(0, 3), (3, 2)], [(0, 1), (1, 0)]]
    assert [flag.latency_cycles for flag in vectors.flags("full")] == [200, 200]


def test_reading_back_a_workspace_is_no_crowd_at_one_address():
    case = {"arch": "ascend-910b1", "m": 16, "n": 256, "k": 64, "out_dtype": "f32", "output_route": "global"}
    crowded, free = (
        simgemm.simulate(**case, set={"l2.same_address_cores": cores}).cycles for cores in (1, 24)
    )
    assert crowded == pytest.approx(free)
