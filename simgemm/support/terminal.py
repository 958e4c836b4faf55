"""Text from users' files stays text on a terminal, which would obey its control characters."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

# All controls but tab and newline, and the marks that reverse the direction of what follows.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With each control character spelt out, as Python would."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


class _PrintableStream:
    def __init__(self, stream: TextIO) -> None:
        self.unfiltered = stream

    def write(self, text: str) -> int:
        self.unfiltered.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)


def unfiltered(stream: TextIO) -> TextIO:
    """For simgemm's own control codes, as in a progress bar."""
    return stream.unfiltered if isinstance(stream, _PrintableStream) else stream


@contextmanager
def printable_output() -> Iterator[None]:
    """Make all that is printed meanwhile `printable`."""
    before = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (stream and _PrintableStream(stream) for stream in before)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = before
