"""Layers defaults, a preset or file, and overrides into the `Plan` of a run."""

import difflib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from raybow.actors.envs.make import probe
from raybow.actors.envs.source import EnvSource
from raybow.common.architecture import Architecture
from raybow.common.config import BUILT_IN_TORSOS, Config
from raybow.common.errors import UsageError
from raybow.common.specs import EnvSpec
from raybow.common.user_code import absolute_reference, forget_edited_modules
from raybow.settings import yaml_text
from raybow.settings.keys import FIELDS, Settings, flatten, to_config
from raybow.settings.presets import ONLY_FOR_ITS_OWN_ENV, PRESETS, defaults_for
from raybow.store.locations import is_uri

Env = str | Callable[..., Any]

_PYTHON_OBJECT = "<python> "
_DEFAULT_REPLAY_BYTES = 4 * 2**30
_DEFAULT_BLOCK_BYTES = 32 * 2**20


class Plan(NamedTuple):
    """All that a worker needs to build itself."""

    config: Config
    source: EnvSource
    architecture: Architecture

    @property
    def spec(self) -> EnvSpec:
        return self.architecture.spec


def resolve(recipe: str | Path | None, env: Env | None, overrides: Mapping[str, Any]) -> Plan:
    """`recipe` is a preset's name or a YAML file. Opens the environment once, to learn its specs."""
    preset, given = _read_recipe(recipe)
    given = override(given, flatten(overrides))
    if env is not None:
        given["env.id"] = (
            env if isinstance(env, str) else _PYTHON_OBJECT + getattr(env, "__qualname__", "factory")
        )
    if preset and given.get("env.id", preset["env.id"]) != preset["env.id"]:
        preset = {key: value for key, value in preset.items() if key not in ONLY_FOR_ITS_OWN_ENV}
    if "env.id" not in preset | given:
        raise UsageError(
            f"No environment is named. Give --env, a config file, or a preset ({', '.join(PRESETS)})."
        )

    # A first check, so that a typing mistake does not wait for a slow simulator. The values in the
    # middle fit any other, and stand in for those that the specs will decide.
    lenient = {
        "replay.capacity": 2**40,
        "replay.min_size": 1,
        "actors.envs_per_actor": 1,
        "actors.chunk_steps": 1,
    }
    draft = to_config(preset | lenient | given)
    given |= _absolute_paths(draft)
    source = source_of(given["env.id"], draft.env.kwargs, env)
    spec = probe(source)

    defaults = {"env.frame_stack": 4 if source.is_atari else 1} | (preset or defaults_for(spec))
    if not preset:
        defaults |= _within_memory(defaults, draft, spec, given)
    roomy = to_config(defaults | {"actors.chunk_steps": 1} | given)
    usual = _value("actors.chunk_steps", defaults)
    fitting = max(1, min(usual, roomy.replay.shard_capacity // (4 * roomy.actors.envs_per_actor)))
    config = to_config(defaults | {"actors.chunk_steps": fitting} | given)
    return Plan(config, source, Architecture.of(config, spec))


def _value(key: str, settings: Settings) -> Any:
    return settings.get(key, FIELDS[key].default)


def override(settings: Settings, overrides: Settings) -> Settings:
    """A whole `env.kwargs` replaces the single arguments that were set before it."""
    replaced = tuple(key + "." for key in overrides)
    return {key: value for key, value in settings.items() if not key.startswith(replaced)} | overrides


def _read_recipe(recipe: str | Path | None) -> tuple[Settings, Settings]:
    """Returns the settings of a preset, and those of a file."""
    if recipe is None:
        return {}, {}
    path = Path(recipe)
    if recipe in PRESETS or not (path.suffix.lower() in (".yaml", ".yml") or path.is_file()):
        return _preset(str(recipe)), {}
    content = yaml_text.read(path)
    if not isinstance(content, dict | None):
        raise UsageError(f"{path} must hold lines of `key: value`, such as `steps: 100_000`.")
    content = content or {}
    try:
        name = content.pop("preset", None)
        preset = {} if name is None else _preset(str(name))
        settings = flatten(content)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    for key in ("env.id", "network.torso", "warm_start"):
        value = settings.get(key)
        named = isinstance(value, str) and (value if key == "warm_start" else value.rpartition(":")[0])
        if named and (path.parent / named).exists():
            settings[key] = str(path.absolute().parent / str(value))
    return preset, settings


def _preset(name: str) -> Settings:
    if name in PRESETS:
        return PRESETS[name]
    near = difflib.get_close_matches(name, PRESETS, n=1, cutoff=0.7)
    hint = f"Did you mean {near[0]}?" if near else f"For an environment, write --env {name}."
    raise UsageError(f"{name} is neither a preset ({', '.join(PRESETS)}) nor a YAML file. {hint}")


def _absolute_paths(config: Config) -> Settings:
    """Workers, and a later resume, have another working directory."""
    paths = {
        "env.id": config.env.id
        if config.env.id.startswith(_PYTHON_OBJECT)
        else absolute_reference(config.env.id)
    }
    if config.network.torso not in BUILT_IN_TORSOS:
        paths["network.torso"] = absolute_reference(config.network.torso)
    if config.warm_start is not None and not is_uri(config.warm_start):
        paths["warm_start"] = str(Path(config.warm_start).expanduser().absolute())
    return paths


def source_of(name: str, kwargs: dict[str, Any], env: Env | None) -> EnvSource:
    forget_edited_modules()
    if env is None or isinstance(env, str):
        if name.startswith(_PYTHON_OBJECT):
            raise UsageError(
                f"This run's environment was the Python object {name.removeprefix(_PYTHON_OBJECT)}, which "
                "cannot be stored. Pass it again as env=, or name its file with --env file.py:name."
            )
        return EnvSource(name, kwargs)
    if not callable(env):
        raise UsageError(
            f"env is a {type(env).__name__}. Pass a name, or a function or class that makes one."
        )
    return EnvSource(env, kwargs)


def _within_memory(defaults: Settings, draft: Config, spec: EnvSpec, given: Settings) -> Settings:
    """Shrinks the default sizes for very large observations or very many actions."""
    stack = draft.env.frame_stack if "env.frame_stack" in given else defaults["env.frame_stack"]
    batch = draft.agent.batch_size if "agent.batch_size" in given else _value("agent.batch_size", defaults)
    capacity = min(_value("replay.capacity", defaults), max(1_000, _DEFAULT_REPLAY_BYTES // spec.frame_bytes))
    logits_bytes = 4 * spec.actions.count * draft.agent.atoms
    updates = max(1, _DEFAULT_BLOCK_BYTES // (batch * (2 * stack * spec.frame_bytes + logits_bytes)))
    return {
        "replay.capacity": capacity,
        "replay.min_size": min(_value("replay.min_size", defaults), capacity // 2),
        "learner.block_updates": min(_value("learner.block_updates", defaults), updates),
    }
