"""A `config.json`: its family, and its values as that family reads them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, get_args, get_type_hints

from simgemm.support import files
from simgemm.support.errors import SimgemmError, shown
from simgemm.workloads.models.catalog import Family, family_of_class, family_of_type
from simgemm.workloads.models.settings import USUAL_KEYS, Settings

MAX_CONFIG_BYTES = 16 << 20
MAX_LAYERS = 10_000

_TEXT_PARTS = ("text_config", "llm_config", "language_config")
_TYPES = get_type_hints(Settings)
_NEVER_ZERO = (
    "hidden",
    "layers",
    "heads",
    "vocabulary",
    "experts_every",
    "channels",
    "patch_frames",
    "inner_ratio",
)
_NULL_IS_DEFAULT = ("last_expert_layer", "expert_layers")
# A family that does not read one of these would be timed without what the config says that it has.
_FOREIGN_KEYS = {
    **dict.fromkeys(USUAL_KEYS["experts"], "experts"),
    **dict.fromkeys(("state_size", "ssm_state_size", "mamba_d_state"), "state-space layers"),
    **dict.fromkeys(
        ("hybrid_override_pattern", "per_layer_config", "block_configs"), "layers of several builds"
    ),
    "kv_lora_rank": "latent attention",
    "linear_num_key_heads": "linear attention",
    "is_encoder_decoder": "an encoder and a decoder",
    "add_cross_attention": "cross-attention",
    "cross_attention_layers": "cross-attention",
    "pruned_heads": "pruned heads",
}
_ADVICE = "Give a PyTorch profiler trace of it, or list its GEMMs in a CSV."


@dataclass(frozen=True)
class Config:
    path: Path
    whole: dict[str, Any]
    text: dict[str, Any]
    """The text model's part, which may be the whole."""
    family: Family

    def general(self, *keys: str) -> Any:
        """A value that may stand in the text model's part or around it."""
        return next((part[key] for part in (self.text, self.whole) for key in keys if part.get(key)), None)

    def refuse(self, what: str) -> NoReturn:
        raise SimgemmError(f"{self.path} has {what}, which is not modelled for {self.family.name}. {_ADVICE}")

    def lacks(self, setting: str) -> NoReturn:
        raise SimgemmError(f"{self.path} lacks {self.family.keys_of(setting)[0]}.")

    def settings(self) -> Settings:
        family = self.family
        self._refuse_other_builds()
        values = family.fixed | family.defaults
        for setting in family.defaults:
            given = {key: value for key in family.keys_of(setting) for value in _look_up(self.text, key)}
            if key := next((key for key in given if given[key] is not None), next(iter(given), None)):
                values[setting] = self._checked(setting, key, given[key])
        if "tied" in family.defaults and "tie_word_embeddings" not in self.text:
            values["tied"] = bool(self.whole.get("tie_word_embeddings", values["tied"]))
        values = {name: tuple(each) if type(each) is list else each for name, each in values.items()}
        settings = Settings(**values)
        for setting in ("hidden", "layers", "heads", *family.needs):
            if not getattr(settings, setting):
                self.lacks(setting)
        if settings.layers > MAX_LAYERS:
            raise SimgemmError(f"{self.path} has more than the limit of {MAX_LAYERS:,} layers.")
        return settings

    def _refuse_other_builds(self) -> None:
        read = {key for setting in self.family.defaults for key in self.family.keys_of(setting)}
        for key, what in _FOREIGN_KEYS.items():
            value = self.text.get(key)
            if value and key not in read and (what, value) != ("experts", 1):
                self.refuse(f"{what} ({key})")
        for key, accepted in self.family.requires.items():
            for value in _look_up(self.text, key):
                if value is not None and value not in accepted:
                    self.refuse(f"{key} = {shown(value)}")

    def _checked(self, setting: str, key: str, value: Any) -> Any:
        kind = _TYPES[setting]
        item = next(iter(get_args(kind)), None)
        if value is None and setting not in _NEVER_ZERO:
            return (
                self.family.defaults[setting]
                if kind in (str, float) or setting in _NULL_IS_DEFAULT
                else kind()
            )
        if setting == "full_every" and isinstance(value, str):
            return len(value)  # EXAONE spells one period: LLLG.
        if setting == "patch" and not isinstance(value, list):
            value = [value, value]
        if kind is int and isinstance(value, list) and value and value.count(value[0]) == len(value):
            value = value[0]  # The same for every layer.
        least = (
            1
            if setting in (*_NEVER_ZERO, "patch", "heads_by_layer")
            else -1
            if setting == "last_expert_layer"
            else 0
        )
        if item and isinstance(value, list) and all(_is(each, item, least) for each in value):
            return list(map(item, value))
        if not item and _is(value, kind, least):
            return kind(value)
        words = {
            bool: "true or false",
            str: "text",
            float: "a number",
            int: f"a whole number, at least {least}",
        }
        needed = f"a list, each {words[item]}" if item else words[kind]
        raise SimgemmError(f"{key} = {shown(value)} (in {self.path}) must be {needed}.")


def _is(value: Any, kind: type, least: int) -> bool:
    if kind in (bool, str):
        return isinstance(value, kind) or (kind is bool and value in (0, 1))
    return type(value) in (int, float) and least <= value < 2**63 and (kind is float or not value % 1)


def _look_up(table: Any, key: str) -> list[Any]:
    """The value, or nothing: null is a value."""
    outer, _, inner = key.partition(".")
    if not isinstance(table, dict) or outer not in table:
        return []
    return _look_up(table[outer], inner) if inner else [table[outer]]


def read_config(path: Path) -> Config:
    try:
        whole = json.loads(files.read_text(path, MAX_CONFIG_BYTES))
    except (ValueError, RecursionError) as error:
        raise SimgemmError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(whole, dict):
        raise SimgemmError(f"{path} is not a model's config: it must hold one JSON object.")
    text = next((whole[key] for key in _TEXT_PARTS if isinstance(whole.get(key), dict)), whole)
    inner, outer = _family(text), _family(whole)
    # The whole speaks for a text part only where that has no name of its own.
    family = outer if (outer and outer.refusal) or not _names(text) else inner
    if family and not family.refusal:
        return Config(path, whole, text, family)
    if not (names := _names(text) or _names(whole)):
        raise SimgemmError(
            f"{path} has neither model_type nor architectures, so its structure is not known. "
            'Name its family, as in "model_type": "llama", or list its GEMMs in a CSV.'
        )
    if family:
        raise SimgemmError(f"{path} is a {family.name} model. Not modelled: its {family.refusal}. {_ADVICE}")
    raise SimgemmError(f"{path} is a {shown(names[0])} model, whose structure is not known. {_ADVICE}")


def classes_of(table: dict[str, Any]) -> list[str]:
    listed = table.get("architectures") or []
    return list(map(str, listed if isinstance(listed, list) else [listed]))


def _names(table: dict[str, Any]) -> list[str]:
    return [name for name in (str(table.get("model_type") or ""), *classes_of(table)) if name]


def _family(table: dict[str, Any]) -> Family | None:
    found = [family_of_type(str(table.get("model_type"))), *map(family_of_class, classes_of(table))]
    return next(filter(None, found), None)
