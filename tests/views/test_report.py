import simgemm
from simgemm.views import report
from simgemm.views.summary import summary


def words(text):
    return " ".join(text.split())


def test_the_report_gives_the_figures_worked_by_hand(small):
    text = words(str(small))
    for expected in (
        "simple on toy: 32 x 32 x 96 f16",
        "0.716 us (716 cycles)",
        "0.2746 TFLOP/s, 53.6% of the peak of 0.512",
        "tile=32x32x32, stages=2",
        "10, all simulated",
        "load load 26.8%",
        "sram 8 KiB of 256 KiB 3.1%",
        "through dram 14 KiB",
        "fill 0.164 us, steady 0.42 us, drain 0.132 us",
        small.bound,
        small.trust.time,
        "Verify not asked for",
    ):
        assert expected in text


def test_the_report_is_ascii_and_fits_the_terminal():
    text = summary(simgemm.simulate("catlass-basic"), 80)
    assert text.isascii()
    assert max(map(len, text.splitlines())) <= 80


def test_the_report_says_why_a_run_was_folded():
    assert "all simulated" in words(str(simgemm.estimate(arch="toy", m=64, n=64, k=64)))
    assert "because an estimate was asked for" in words(
        str(simgemm.estimate(arch="toy", m=1024, n=1024, k=256))
    )
    assert "because that is past the limit" in words(
        str(simgemm.simulate(arch="toy", m=8192, n=8192, k=8192))
    )


def test_the_report_says_when_the_clock_falls():
    # 1000 MHz x (1 - 0.25 x (384 / 716)^2)
    result = simgemm.simulate(arch="toy", m=32, n=32, k=96, set={"clock_droop": 0.25})
    assert "at 1,000 MHz; this load slows the clock to 928)" in words(str(result))


def test_a_kernels_details_may_have_any_plain_shape(small, monkeypatch):
    details = {
        "pairs": {"baseM": 8},
        "records": [{"x": 1}, {"y": True}],
        "named": {"A": {"x": 2}},
        "code": "a\nb",
    }
    monkeypatch.setattr(small.resolved.kernel, "details", lambda: details)
    assert list(report.sections(small))[-4:] == [
        report.Section("Pairs", [("baseM", 8)]),
        report.Section("Records", [[1, None], [None, True]], ["x", "y"]),
        report.Section("Named", [["A", 2]], ["", "x"]),
        report.Section("Code", [["a"], ["b"]]),
    ]


def test_jupyter_shows_the_summary_and_a_picture_with_names_as_text(odd_arch):
    html = simgemm.simulate(arch=odd_arch, m=32, n=32, k=64)._repr_html_()
    assert "TFLOP/s" in html
    assert 'src="data:image/png;base64,iVBOR' in html
    assert "&lt;b&gt;sram" in html
    assert not any(markup in html for markup in ("<b>", "<i>", "</script>", "<!--"))


def test_the_text_timeline_worked_by_hand(small):
    # 40 columns of 16 cycles.
    assert small.timeline(window_us=(0, 0.64), width=50).splitlines()[1:4] == [
        "   load |00001111----------0000                  |",
        " matrix |..........0000000011111111..000000000   |",
        "  store |....................................000 |",
    ]


def test_a_crowded_text_timeline_keeps_shares_and_adds_a_close_up(busy):
    text = busy.timeline(cores=0, width=110)
    overview, close_up = (line.split("|")[1] for line in text.splitlines() if line.startswith(" matrix"))
    assert abs(overview.count("#") / len(overview) - busy.pipes["matrix"].busy) < 0.03
    assert set("01.") <= set(close_up) <= set("01.-")
    assert text.isascii()
    assert max(map(len, text.splitlines())) <= 110


def test_the_text_timeline_marks_another_cores_ops(shared_pipe):
    assert "xxx another core's op" in shared_pipe.timeline(width=80)
