"""Rewrites the reference in own-chip.md from the arch's schema: `python docs/arch_keys.py`."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic.fields import FieldInfo

from simgemm.arch.schema import Accuracy, Arch, Buffer, Level, Pipe, Provenance

PAGE = Path(__file__).with_name("own-chip.md")
_MARK = "<!-- arch_keys.py writes from here to the end -->\n"
_SECTIONS = {
    "The top level": Arch,
    "`[buffers.NAME]`": Buffer,
    "`[pipes.NAME]`": Pipe,
    "`[memory.NAME]`": Level,
    "`[accuracy.KERNEL]`": Accuracy,
    "Beside a `value`": Provenance,
}


def _default(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "" if name == "name" else "required"
    return "" if field.default in (None, {}, "") else f"`{json.dumps(field.default)}`"


def _lines() -> Iterator[str]:
    for title, record in _SECTIONS.items():
        yield from ("", f"### {title}", "", "| Key | Default | Meaning |", "|---|---|---|")
        for name, field in record.model_fields.items():
            if not field.exclude:
                yield f"| `{name}` | {_default(name, field)} | {field.description} |"


def current_page() -> str:
    return PAGE.read_text("utf-8").partition(_MARK)[0] + _MARK + "\n".join(_lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
