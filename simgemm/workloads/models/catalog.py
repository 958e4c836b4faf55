"""The model families in `families/*.toml`, and the names under which each is found."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from simgemm.workloads.models.settings import USUAL_KEYS

_FOLDER = Path(__file__).with_name("families")
_TASK = re.compile(r"(For[A-Z]\w*|(With)?LMHeadModel|Model)$")


@dataclass(frozen=True)
class Family:
    """A table in `families/`, in terms of `Settings`.

    Beside these keys it may have `like`, the family that it starts from, and `also`, its other names.
    """

    name: str
    defaults: dict[str, Any] = field(default_factory=dict)
    """The settings that it reads from a config, each with its value where the config is silent."""
    fixed: dict[str, Any] = field(default_factory=dict)
    keys: dict[str, list[str]] = field(default_factory=dict)
    """Where they are not the usual ones. A dot reaches into an object."""
    requires: dict[str, list[Any]] = field(default_factory=dict)
    """The values of other keys under which this description holds."""
    needs: tuple[str, ...] = ()
    """The settings that a config must give, because their default follows no rule here."""
    refusal: str | None = None
    """What it has that is not modelled."""

    def keys_of(self, setting: str) -> tuple[str, ...]:
        return tuple(self.keys.get(setting) or USUAL_KEYS[setting])


def family_of_type(model_type: str) -> Family | None:
    return _families().get(_plain(model_type))


def family_of_class(architecture: str) -> Family | None:
    return family_of_type(_TASK.sub("", architecture))


def _plain(name: str) -> str:
    return re.sub(r"[-_]", "", name).lower()


@cache
def _families() -> dict[str, Family]:
    tables: dict[str, Any] = {}
    for path in sorted(_FOLDER.glob("*.toml")):
        tables |= tomllib.loads(path.read_text(encoding="utf-8"))
    families = {
        _plain(name): Family(name, refusal=reason)
        for reason, names in tables.pop("refused").items()
        for name in names
    }
    for name, table in tables.items():
        families |= dict.fromkeys(map(_plain, [name, *table.get("also", [])]), _inherit(name, tables))
    return families


def _inherit(name: str, tables: dict[str, Any]) -> Family:
    table = tables[name]
    parent = _inherit(table["like"], tables) if "like" in table else Family("")
    defaults, fixed = table.get("defaults", {}), table.get("fixed", {})
    return Family(
        name,
        {setting: value for setting, value in parent.defaults.items() if setting not in fixed} | defaults,
        parent.fixed | fixed,
        parent.keys | table.get("keys", {}),
        parent.requires | table.get("requires", {}),
        tuple(table.get("needs", ())),
    )
