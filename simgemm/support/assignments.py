"""NAME=VALUE, as several flags take it."""

from simgemm.support.errors import SimgemmError


def split_assignment(text: str, flag: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise SimgemmError(f"{flag} {text}: write it as NAME=VALUE.")
    return name.strip(), value.strip()
