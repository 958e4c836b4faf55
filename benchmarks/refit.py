"""Refits a shipped arch to the shipped measurements, and puts the new values into its own file.

python benchmarks/refit.py h100-sxm
python benchmarks/refit.py h100-sxm --free 'triton-tma.*'

It is `simgemm calibrate --base ARCH`, but for where the values go. Then run benchmarks/accuracy.py.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import simgemm  # noqa: E402
from simgemm.calibration.fitting import DEFAULT_MINUTES  # noqa: E402
from simgemm.calibration.lineage import lineage  # noqa: E402
from simgemm.support.writing import replacing  # noqa: E402


def with_values(text: str, values: Mapping[str, float]) -> str:
    """An arch file's text with these values, to four digits and marked as fitted."""
    lines, section = [], ""
    for line in text.splitlines(keepends=True):
        if header := re.match(r"\[(.+)\]", line):
            section = f"{header[1]}."
        if (value := values.get(section + line.partition(" = ")[0])) is not None:
            number = f"{float(f'{value:.4g}'):_}".removesuffix(".0")
            line = re.sub(r'value = [^,]+, mark = "\w+"', f'value = {number}, mark = "fitted"', line, count=1)
        lines.append(line)
    return "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("arch")
    parser.add_argument("files", nargs="*", help="fit only to these")
    parser.add_argument("--free", action="append", default=[])
    parser.add_argument("--sample", type=int)
    parser.add_argument("--minutes", type=float, default=DEFAULT_MINUTES)
    parser.add_argument("--afresh", action="store_true")
    options = vars(parser.parse_args())
    path = lineage(arch := options.pop("arch"))[0]
    with tempfile.TemporaryDirectory() as folder:
        # Asking for the file refuses a fit that worsens the held-out rows.
        fit = simgemm.calibrate(*options.pop("files"), base=arch, output=Path(folder, "fit.toml"), **options)
    values = {key: each.value for key, each in fit.constants.items() if each.moved}
    text = with_values(path.read_text(encoding="utf-8"), values)
    with replacing(path, force=True) as draft:
        draft.write_text(text, encoding="utf-8")
    print(f"{fit}\n\nWrote {path}")


if __name__ == "__main__":
    main()
