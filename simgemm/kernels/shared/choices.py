"""Case values that are words, in the spellings that vendors give them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

MAX_STAGES = 64


def spelt(**others: str) -> BeforeValidator:
    """Accept a word in any letter case, with underscores for hyphens, and these other spellings."""
    known = {_letters(other): word for other, word in others.items()}

    def respell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return known.get(_letters(value), value.strip().lower().replace("_", "-"))

    return BeforeValidator(respell)


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.rpartition("::")[2].lower()))


def _stages(value: Any) -> int | str:
    text = str(value).strip().removesuffix(".0")
    if _letters(text) in ("auto", "stagecountauto"):
        return "auto"
    if not (text.isdecimal() and len(text) < 9 and 0 < int(text) <= MAX_STAGES):
        raise ValueError(f"it needs a whole number from 1 to {MAX_STAGES}, or auto")
    return int(text)


Stages = Annotated[int | Literal["auto"], BeforeValidator(_stages)]
