import runpy
from itertools import combinations
from pathlib import Path

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex

import simgemm
from simgemm import SimgemmError
from simgemm.support import files
from simgemm.views import style
from simgemm.views.plots import VIEWS

GALLERY = Path(__file__).parents[2] / "plots"


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def assert_readable(figure):
    """No label leaves the picture or covers another."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw(renderer)
    parts = [*figure.texts, *figure.legends]
    for axes in figure.axes:
        parts += [*axes.texts, axes.xaxis.label, axes.yaxis.label, axes.get_legend()]
    boxes = [(part, part.get_window_extent(renderer).padded(-1)) for part in parts if part]
    boxes = [(part, box) for part, box in boxes if box.width > 0]
    for part, box in boxes:
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), part
    for (one, box), (other, other_box) in combinations(boxes, 2):
        assert not box.overlaps(other_box), (one, other)


def test_the_timeline_draws_each_op_where_it_ran_in_its_slots_colour(small):
    figure = simgemm.plot(small)
    axes = figure.axes[0]
    boxes = [
        (round(box.x0 * 1000), round(box.x1 * 1000), to_hex(colour).upper())
        for boxes in axes.collections
        for box, colour in zip(
            (path.get_extents() for path in boxes.get_paths()), boxes.get_facecolor(), strict=False
        )
        if box.y0 < 0.75 < box.y1
    ]
    assert boxes == [(164, 292, style.BLUE), (292, 420, style.ORANGE), (456, 584, style.BLUE)]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["load", "matrix", "store"]
    assert {"until A free", "until B full"} <= {text.get_text() for text in axes.texts}
    assert legend(figure) == ["slot 0", "slot 1", "latency", "waits for data", "waits for a free slot"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_crowded_timeline_gets_a_close_up_and_a_window_undoes_that(busy):
    overview, close_up = simgemm.plot(busy).axes
    assert overview.get_xlim() == pytest.approx((0, busy.time_us))
    assert 0 < close_up.get_xlim()[0] < close_up.get_xlim()[1] < busy.time_us
    (axes,) = simgemm.plot(busy, window_us=(2, 5), cores=[1, 3]).axes
    assert axes.get_xlim() == (2, 5)
    assert axes.get_yticklabels()[3].get_text() == "core 3  load"


def test_the_timeline_sets_another_cores_ops_apart(shared_pipe):
    assert "another core's op" in legend(simgemm.plot(shared_pipe))


def test_timelines_share_one_axis_in_microseconds(small):
    slow = simgemm.simulate(arch="toy", m=32, n=32, k=96, set={"clock_mhz": 500})
    figure = simgemm.plot([small, slow])
    assert [axes.get_xlim() for axes in figure.axes] == [pytest.approx((0, 1.432))] * 2
    assert figure.axes[1].get_title("left").startswith("set={'clock_mhz': 500.0}: 1.432 us")
    assert_readable(figure)


def test_an_axis_in_cycles_counts_each_runs_own(small):
    slow = simgemm.simulate(arch="toy", m=32, n=32, k=96, set={"clock_mhz": 500})
    for view in ("timeline", "buffers", "occupancy", "cores"):
        assert simgemm.plot(slow, view, time_unit="cycles").axes[0].get_xlim() == pytest.approx((0, 716))
    both = simgemm.plot([small, slow], time_unit="cycles")
    assert (both.axes[1].get_xlim(), both.axes[1].get_xlabel()) == (pytest.approx((0, 716)), "time (cycles)")


@pytest.mark.parametrize("view", VIEWS)
def test_text_for_slides_is_larger_and_still_fits(small, view):
    figure = simgemm.plot(small, view, font_size=18)
    assert_readable(figure)
    assert min(label.get_fontsize() for label in figure.axes[0].get_xticklabels() or figure.texts) >= 18


def test_compare_draws_causes_side_by_side(cli, tmp_path):
    comparison = simgemm.compare("lesson-double-buffering", vs=[{"stages": 1}, {"stages": 2}])
    figure = comparison.plot("causes", time_unit="cycles")
    names = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    lengths = zip(
        *([round(bar.get_width()) for bar in bars] for bars in figure.axes[0].containers), strict=True
    )
    bars = dict(zip(names, lengths, strict=True))
    # As the first lesson works out by hand.
    assert bars["the whole time"] == (1300, 844)
    assert bars["the matrix unit working"] == (512, 512)
    assert bars["waiting for a free slot"] == (3 * 164, 36)
    assert_readable(figure)
    flags = (
        "--view",
        "causes",
        "--time-unit",
        "cycles",
        "--font-size",
        14,
        "--plot",
        tmp_path / "causes.svg",
    )
    assert cli("compare", "lesson-double-buffering", "--vs", "stages=1,2", *flags).status == 0
    assert "time (cycles)" in (tmp_path / "causes.svg").read_text()


def test_a_run_without_some_waves_says_what_its_time_axis_leaves_out():
    result = simgemm.estimate(arch="toy", m=2048, n=2048, k=64, tile="32x32x32")
    (axes, *_) = simgemm.plot(result).axes
    assert axes.get_xlim()[1] < result.time_us / 2
    assert "without the waves left out" in axes.get_xlabel()
    assert any(text.get_text().startswith("stands for") for text in axes.texts)


def test_attentions_tiles_stand_head_beside_head():
    case = {"op": "attention", "q_len": 256, "heads": 3, "head_dim": 64, "tile_m": 128, "tile_n": 64}
    axes = simgemm.plot(simgemm.simulate(arch="h100-sxm", kernel="triton-attention", **case), "tiles").axes[0]
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 3), (256, 0))
    assert len(axes.collections[0].get_paths()) == 6


def test_a_wait_for_another_block_is_called_so():
    case = {"m": 128, "n": 128, "k": 8192, "tile": "128x128x64", "stream_k": True, "set": {"cores": 4}}
    assert "waits for another block" in legend(
        simgemm.plot(simgemm.simulate(arch="h100-sxm", **case), cores="all")
    )


def test_the_roofline_places_the_case(small):
    (point,) = (line for line in simgemm.plot(small, "roofline").axes[0].lines if line.get_marker() == "o")
    flops = 2 * 32 * 32 * 96
    assert point.get_xydata()[0] == pytest.approx((flops / (7 * 2048), flops / 0.716e6))


def test_tiles_go_to_the_cores_in_turn():
    result = simgemm.simulate(arch="toy", m=64, n=96, k=32, set={"cores": 4})
    labels = {text.get_position(): text.get_text() for text in simgemm.plot(result, "tiles").axes[0].texts}
    assert [labels[n, m] for m in (16, 48) for n in (16, 48, 80)] == list("012301")


def test_a_large_grid_shows_a_corner_and_says_so():
    figure = simgemm.plot(simgemm.estimate(arch="toy", m=100_000, n=64, k=32), "tiles")
    assert (figure.axes[0].get_xlim(), figure.axes[0].get_ylim()) == ((0, 64), (128 * 32, 0))
    assert "Only a part of D" in " ".join(figure.get_suptitle().split())


def test_the_cores_view_shows_the_matrix_pipes_share(small):
    image = simgemm.plot(small, "cores").axes[0].images[0].get_array()
    assert image.mean() == pytest.approx(384 / 716)


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_of_a_folded_run_with_two_phases_says_so(view):
    result = simgemm.estimate(arch="toy", m=192, n=128, k=1920, split_k=2, batch=2, set={"cores": 3})
    figure = simgemm.plot(result, view)
    assert "Folded run" in figure.get_suptitle()
    assert_readable(figure)


@pytest.mark.full
@pytest.mark.parametrize("scenario", files.shipped("scenario"))
def test_every_view_of_every_scenario_is_readable(scenario, tmp_path):
    for result in (simgemm.simulate(scenario), simgemm.estimate(scenario)):
        for view in VIEWS:
            assert_readable(simgemm.plot(result, view))
        assert max(map(len, result.timeline(width=80).splitlines())) <= 80
        result.save_html(tmp_path / "report.html")
        assert (tmp_path / "report.html").stat().st_size < 10_000_000


@pytest.mark.full
def test_one_script_draws_the_whole_gallery(tmp_path):
    runpy.run_path(str(GALLERY / "redraw.py"))["redraw"](tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(
        path.name for path in GALLERY.glob("*.png")
    )


def test_mistakes_are_named(small, busy):
    folded = simgemm.estimate(arch="toy", m=256, n=256, k=1024, set={"cores": 4})
    for call, message in (
        (lambda: simgemm.plot(small, "roofine"), "Did you mean 'roofline'"),
        (lambda: simgemm.plot(small, window_us=(5, 6)), "the run ends at 0.716 us"),
        (lambda: simgemm.plot(busy, cores=4), "Core 4 did no work. Accepted: 0-3"),
        (lambda: simgemm.plot(folded, cores="0-3"), "not simulated, as the run was folded"),
        (lambda: simgemm.plot([small, small], "tiles"), "Only timeline and causes show several"),
        (lambda: simgemm.plot([small, small], labels=["one"]), "1 labels for 2 results"),
        (lambda: simgemm.plot(small, time_unit="cycle"), "Did you mean 'cycles'"),
        (lambda: simgemm.plot(small, font_size=99), "from 6 to 20"),
        (lambda: simgemm.plot("toy"), "needs a result"),
    ):
        with pytest.raises(SimgemmError, match=message):
            call()
