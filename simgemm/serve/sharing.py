"""The page's case as a command and as a scenario file."""

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

from simgemm.serve.shelf import Shelf, as_texts


def command(given: Mapping[str, Any]) -> str:
    words = ["simgemm", "run"]
    for name, text in as_texts(given).items():
        is_number = name.startswith("set.")
        words += ["--set", f"{name[4:]}={text}"] if is_number else [f"--{name.replace('_', '-')}", text]
    return shlex.join([*words, "--fast"])


def scenario(given: Mapping[str, Any], shelf: Shelf) -> str:
    values, lines = dict(given), []
    if values["arch"] == shelf.own_arch:
        # The file may be saved anywhere.
        values["arch"] = os.path.abspath(values["arch"])
    if shelf.own_kernel and values.get("kernel") == shelf.own_kernel:
        lines.append(f"# A scenario runs no code, so give --kernel {_toml(values.pop('kernel'))} beside it.")
    changes = {name[4:]: values.pop(name) for name in given if name.startswith("set.")}
    lines += [f"{name} = {_toml(value)}" for name, value in values.items()]
    if changes:
        lines += ["", "[set]", *(f"{_toml(key)} = {_toml(value)}" for key, value in changes.items())]
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    """JSON spells strings, numbers, truth values and lists as TOML does."""
    return json.dumps(value, ensure_ascii=False)
