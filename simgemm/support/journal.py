"""Results saved one by one beside an output file, so that a long command can resume after a kill."""

import json
from pathlib import Path
from typing import Any

from simgemm.support import files
from simgemm.support.errors import SimgemmError

MAX_JOURNAL_BYTES = 1 << 30
_HEADER = json.dumps({"simgemm_journal": True, "format_version": 1}) + "\n"


class Journal:
    """JSON values by key. A key must hold all that its value depends on, or a resumed run could go stale."""

    def __init__(self, output: Path) -> None:
        self.path = output.with_name(f"{output.name}.journal")
        self.saved: dict[str, Any] = {}
        """What earlier runs left. `add` does not put more here."""
        text = files.read_text(self.path, MAX_JOURNAL_BYTES) if self.path.exists() else ""
        if not (text.startswith(_HEADER) or _HEADER.startswith(text)):
            raise SimgemmError(f"{self.path} is not a journal that this simgemm reads. Move it away.")
        for line in text.split("\n")[1:]:
            try:
                key, value = json.loads(line)
            except ValueError:
                continue  # A kill cut this line short, so its work is done again.
            self.saved[key] = value
        self._pending = _HEADER[len(text) :] or ("" if text.endswith("\n") else "\n")

    def add(self, key: str, value: Any) -> None:
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(f"{self._pending}{json.dumps([key, value])}\n")
        except OSError as error:
            raise SimgemmError(f"Cannot write {self.path}: {error.strerror}.") from None
        self._pending = ""

    def remove(self) -> None:
        """Call this once the output holds everything."""
        self.path.unlink(missing_ok=True)
        self._pending = _HEADER
