"""Reads a recipe: the name of a preset, or a YAML file of settings."""

import difflib
from pathlib import Path

from raybow.common.errors import UsageError
from raybow.settings import yaml_text
from raybow.settings.keys import Settings, flatten
from raybow.settings.players import BUILT_IN_PLAYERS, PLAYER_KEYS
from raybow.settings.presets import PRESETS
from raybow.store.files import FORMAT, require_known_format
from raybow.store.run_directory import RunDirectory


def read_recipe(recipe: str | Path | None) -> tuple[Settings, Settings]:
    """Returns the settings of a preset, and those of a file."""
    if recipe is None:
        return {}, {}
    path = Path(recipe)
    if recipe in PRESETS or not (path.suffix.lower() in (".yaml", ".yml") or path.is_file()):
        return _preset(str(recipe)), {}
    preset, settings = ({}, RunDirectory(path.parent).read_settings()) if _is_a_runs(path) else _read(path)
    # A path is looked for beside the file first.
    for key in ("env.id", "network.torso", "warm_start", "data.path", *PLAYER_KEYS):
        value = settings.get(key)
        is_path = key in ("warm_start", "data.path") or (
            key in PLAYER_KEYS and value not in BUILT_IN_PLAYERS and ":" not in str(value)
        )
        named = isinstance(value, str) and (value if is_path else value.rpartition(":")[0])
        if named and (path.parent / named).exists():
            settings[key] = str(path.absolute().parent / str(value))
    return preset, settings


def _is_a_runs(path: Path) -> bool:
    """Whether a run wrote this file. A user's own may be called `config.yaml` too."""
    beside = (".lock", "policies/latest.npz", "checkpoints/0*/learner.npz")
    return path.name == "config.yaml" and any(any(path.parent.glob(pattern)) for pattern in beside)


def _read(path: Path) -> tuple[Settings, Settings]:
    content = yaml_text.parse(yaml_text.read_bytes(path), str(path))
    if not isinstance(content, dict | None):
        raise UsageError(f"{path} must hold lines of `key: value`, such as `steps: 100_000`.")
    content = content or {}
    require_known_format(content.pop("format", FORMAT), path)
    try:
        name = content.pop("preset", None)
        return {} if name is None else _preset(str(name)), flatten(content)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _preset(name: str) -> Settings:
    if name in PRESETS:
        return PRESETS[name]
    near = difflib.get_close_matches(name, PRESETS, n=1, cutoff=0.7)
    hint = f"Did you mean {near[0]}?" if near else f"For an environment, write --env {name}."
    raise UsageError(f"{name} is neither a preset ({', '.join(PRESETS)}) nor a YAML file. {hint}")
