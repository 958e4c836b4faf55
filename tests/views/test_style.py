import matplotlib
import pytest

from simgemm import SimgemmError
from simgemm.views.style import check_figure_path, save_figure, styled_figure
from simgemm.views.text import bytes_text, number_text, table


def small_figure():
    with styled_figure(2, 2) as figure:
        axes = figure.subplots()
        axes.loglog([1, 1000], [1, 1000])
        axes.set_title(r"$\nonsense$")
    return figure


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")])
def test_a_figure_is_the_same_file_whenever_and_under_whatever_settings(tmp_path, monkeypatch, suffix, magic):
    first, second = tmp_path / f"first.{suffix}", tmp_path / f"second.{suffix}"
    save_figure(small_figure(), first)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"font.size": 30, "savefig.dpi": 20}):
        save_figure(small_figure(), second)
    assert first.read_bytes().startswith(magic)
    assert first.read_bytes() == second.read_bytes()


def test_logarithmic_axes_have_plain_labels():
    assert "1,000" in [label.get_text() for label in small_figure().axes[0].get_xticklabels()]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(SimgemmError, match=r"\.png, \.svg or \.pdf"):
        check_figure_path(tmp_path / "plot.jpg")


def test_tables_put_numbers_right_and_wrap_the_last_column():
    rows = [["a", 1.5, "one two three four five six seven"], ["long", 1200, None]]
    assert table(rows, ["name", "us", "note"], indent=1, width=37).splitlines() == [
        " name    us  note",
        " a      1.5  one two three four five",
        "             six seven",
        " long  1200",
    ]


def test_numbers_read_without_exponents():
    assert list(map(number_text, (0, 0.012345, 12.0, 123456.7))) == ["0", "0.01235", "12", "123,457"]
    assert list(map(bytes_text, (0, 1023, 1024, 3 << 19))) == ["0 B", "1,023 B", "1 KiB", "1.5 MiB"]
