"""Settings as a flat mapping from dotted keys, and the way from there to a `Config`."""

import copy
import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from raybow.common.config import Config
from raybow.common.errors import UsageError
from raybow.common.redaction import MASK, masked, remember, secrets_in

Settings = dict[str, Any]
_MAPPINGS = (
    "env.kwargs",
    "eval.env_kwargs",
    "actors.resources",
    "data.columns",
)  # The keys inside these are free.
_SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def _fields(model: type[BaseModel], prefix: str) -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + (field.alias or name), field


FIELDS = dict(_fields(Config, ""))
_SECTIONS = {key.partition(".")[0] for key in FIELDS if "." in key}


def value_of(key: str, settings: Settings) -> Any:
    """The key's value in these settings, or else its default."""
    return settings.get(key, FIELDS[key].default)


def flatten(nested: Mapping[Any, Any]) -> Settings:
    """Accepts sections, dotted keys or a mix. An unknown key is an error, and so is one given twice."""
    settings: Settings = {}
    for key, value in _leaves(nested, ""):
        if key in settings:
            raise UsageError(f"The key {key} is given twice. Keep one.")
        settings[key] = value
    return settings


def _leaves(nested: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        key = f"{prefix}{name}"
        if key in _MAPPINGS and value is None:
            yield key, {}
        elif key in FIELDS:
            yield key, _typed(value, FIELDS[key].annotation)
        elif key.startswith(tuple(f"{name}." for name in _MAPPINGS)):
            yield key, value
        elif key == "agent.distributional":
            raise UsageError(
                "agent.distributional is no longer a key. Remove it; for false, set agent.head=scalar."
            )
        elif key == "env" and isinstance(value, str):
            yield "env.id", value
        elif key == "data" and isinstance(value, str):
            yield "data.path", value
        elif isinstance(value, Mapping) and (value or key in _SECTIONS):
            yield from _leaves(value, key + ".")
        elif key not in _SECTIONS:
            raise UsageError(f"Unknown key {key}. Did you mean {_nearest(key)}?")
        elif value is not None:
            example = next(known for known in FIELDS if known.startswith(key + "."))
            raise UsageError(f"{key} is a section, not a value. Set one of its keys, such as {example}.")


def _typed(value: Any, annotation: Any) -> Any:
    """YAML gives `off` and `010` as text. A key that takes a switch or a number reads them as that."""
    kinds = (annotation, *get_args(annotation))
    if not isinstance(value, str) or str in kinds:
        return value
    if bool in kinds:
        return _SWITCH_WORDS.get(value.lower(), value)
    return int(value) if re.fullmatch(r"0[0-9]{1,18}", value) else value


def _nearest(key: str) -> str:
    def likeness(known: str) -> float:
        pairs = (key, known), (key.rpartition(".")[2], known.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, a[:100].lower(), b).ratio() for a, b in pairs)

    return max(FIELDS, key=likeness)


def to_config(settings: Settings) -> Config:
    nested: dict[str, Any] = {}
    for key in sorted(settings, key=lambda key: key.count(".")):
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
            if not isinstance(place, dict):
                raise UsageError(f"Cannot set {key}, since {section} is no mapping.")
        place[name] = copy.deepcopy(settings[key])
    if MASK in secrets_in(nested):
        raise UsageError(f"A secret is set to {MASK}, which is how --dry-run hides it. Give its value.")
    remember(nested)
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise UsageError(_explain(error)) from None


def _explain(error: ValidationError) -> str:
    """One line per key. A key that takes several kinds of value has one complaint for each kind."""
    complaints: dict[str, list[str]] = {}
    for problem in error.errors():
        path = [str(part) for part in problem["loc"]]
        key = next((key for key in (".".join(path[:2]), *path[:1]) if key in FIELDS), None)
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        subject = f"{key} cannot be {masked(problem['input'])!r:.80}: " if key else ""
        complaints.setdefault(subject, []).append(message)
    return "\n".join(
        subject + ", or ".join(messages).replace(", or it must be", ", or") + "."
        for subject, messages in complaints.items()
    )
