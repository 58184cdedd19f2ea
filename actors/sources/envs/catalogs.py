"""Makes the environments that Gymnasium, PettingZoo, bsuite and the Control suite know by an id."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any

import dm_env

from raybow.actors.sources.envs.extras import import_ale, import_control_suite, import_minatar
from raybow.actors.sources.envs.factory import adapt, call_factory, check_arguments, refuse_seed, taken_by
from raybow.actors.sources.envs.faults import describe
from raybow.common.errors import UsageError
from raybow.common.utils.extras import import_extra
from raybow.common.utils.user_code import did_you_mean, load_object

_TAKEN_BY_GYMNASIUM = {"max_episode_steps", "disable_env_checker"}
_PETTINGZOO_FAMILIES = ("atari", "butterfly", "classic", "sisl")


def registration_of(env_id: str) -> Any:
    """This process's record of an id, in a form that another can use without having run the same script."""
    spec = sys.modules["gymnasium"].registry.get(env_id) if "gymnasium" in sys.modules else None
    if spec is None:
        return _registered_game(env_id)
    if spec.namespace in ("ALE", "MinAtar"):
        return None
    if isinstance(spec.entry_point, str) and not spec.entry_point.startswith("gymnasium."):
        with contextlib.suppress(ImportError, AttributeError):  # Making the environment will say so.
            creator = sys.modules["gymnasium"].envs.registration.load_env_creator(spec.entry_point)
            return dataclasses.replace(spec, entry_point=creator)
    return spec


def make_by_id(
    env_id: str, registration: Any, kwargs: Mapping[str, Any], seed: int, if_taken: Mapping[str, Any]
) -> Any:
    import gymnasium

    if registration is None and env_id not in gymnasium.registry and env_id in _old_gym_ids():
        old_gym = sys.modules["gym"]
        # Its checker, from Gym 0.24 on, refuses the older API and fails under NumPy 2.
        quiet = taken_by(old_gym.make, {"disable_env_checker": True})
        return call_factory(lambda **given: old_gym.make(env_id, **quiet | given), env_id, kwargs, seed)
    if registration is None and env_id not in gymnasium.registry:
        registration = _find_game(env_id)
    if is_game(registration):
        return _make_game(env_id, registration, kwargs, seed, if_taken)
    return _make_gymnasium(env_id, registration or find_gymnasium(env_id), kwargs, seed, if_taken)


def is_registered(env_id: str) -> bool:
    known = env_id in getattr(sys.modules.get("gymnasium"), "registry", ()) or env_id in _old_gym_ids()
    return known or _registered_game(env_id) is not None


def is_game(registration: Any) -> bool:
    return type(registration).__module__.startswith("pettingzoo.")


def is_game_module(name: str) -> bool:
    """Such as `pettingzoo.classic.connect_four_v3`."""
    return bool(re.fullmatch(r"(\w+\.)+\w+_v\d+", name))


def _games() -> dict[str, Any]:
    """Of an id that both of PettingZoo's APIs have, the parallel one, which the other only wraps."""
    pettingzoo = sys.modules.get("pettingzoo")
    return getattr(pettingzoo, "aec_registry", {}) | getattr(pettingzoo, "parallel_registry", {})


def _registered_game(env_id: str) -> Any:
    return _games().get(re.sub(r"_v(?=\d+$)", "-v", env_id))


def _find_game(env_id: str) -> Any:
    namespace = env_id.partition("/")[0]
    if namespace in _PETTINGZOO_FAMILIES:
        import_extra("pettingzoo", "games")
    elif namespace == "mpe":
        with contextlib.suppress(ImportError):
            importlib.import_module("mpe2")
    return _registered_game(env_id)


def _make_game(
    env_id: str, spec: Any, kwargs: Mapping[str, Any], seed: int, if_taken: Mapping[str, Any]
) -> Any:
    creator = load_object(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    limit = {} if spec.max_cycles in (None, -1) else {"max_cycles": spec.max_cycles}
    return call_factory(creator, env_id, {**limit, **spec.kwargs, **kwargs}, seed, if_taken)


def _old_gym_ids() -> Collection[str]:
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    return registry if isinstance(registry, dict) else registry.env_specs  # The second is before Gym 0.24.


def _make_gymnasium(
    env_id: str, spec: Any, kwargs: Mapping[str, Any], seed: int, if_taken: Mapping[str, Any]
) -> Any:
    import gymnasium

    from raybow.actors.sources.envs.old_gym import CurrentApi

    if _is_old_atari(spec):
        game = spec.kwargs["game"].title().replace("_", "")
        raise UsageError(f"{env_id} is an old Atari id. Use ALE/{game}-v5; env.kwargs changes its options.")
    if str(spec.entry_point).startswith("gymnasium.envs.box2d"):
        # Gymnasium imports pygame with these, whether anything is drawn or not.
        for module in ("Box2D", "pygame"):
            import_extra(module, "box2d")
    try:
        creator = spec.entry_point
        if isinstance(creator, str):
            creator = gymnasium.envs.registration.load_env_creator(creator)
        check_arguments(creator, env_id, [key for key in kwargs if key not in _TAKEN_BY_GYMNASIUM])
        arguments = copy.deepcopy(dict(kwargs)) | taken_by(creator, if_taken)
        # The wrappers that Gymnasium adds need today's API below them.
        current = functools.wraps(creator, ("metadata",), ())(lambda **given: CurrentApi(creator(**given)))
        # Given a spec and not an id, Gymnasium does not call MinAtar's -v0 out of date: it is another game.
        made: Any = gymnasium.make(
            dataclasses.replace(spec, entry_point=current), **{"disable_env_checker": True, **arguments}
        )
        made.unwrapped.spec.entry_point = spec.entry_point
    except UsageError:
        raise
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"{env_id} needs another package: {error}") from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"Making the environment {env_id} failed:\n{describe(error)}") from None
    return adapt(made, env_id, seed)


def find_gymnasium(env_id: str) -> Any:
    """Gymnasium's record of an id."""
    import gymnasium

    if env_id not in gymnasium.registry:
        if env_id.startswith("MinAtar/"):
            _register_minatar()
        elif env_id.startswith("ALE/"):
            import_ale()
        else:
            # Only for the nearest name, which may be one of theirs.
            for register in (_register_minatar, import_ale):
                with contextlib.suppress(UsageError):
                    register()
    if env_id not in gymnasium.registry:
        known = [spec.id for spec in gymnasium.registry.values() if not _is_old_atari(spec)]
        hint = did_you_mean(env_id, [*known, *_games()]) or (
            " Give a Gymnasium or PettingZoo id, bsuite:ID, dm_control:ID, file.py:name, "
            "package.module:name or rpc://host:port."
        )
        raise UsageError(
            f"There is no environment {env_id!r}.{hint} If a module registers it, write module:id, as in "
            f"my_envs:{env_id}."
        )
    return gymnasium.registry[env_id]


def make_bsuite(bsuite_id: str, kwargs: Mapping[str, Any], seed: int) -> dm_env.Environment:
    # bsuite's own `load_from_id` prints, and gives all instances of some experiments the seed 0.
    bsuite = import_extra("bsuite.bsuite", "bsuite")
    if bsuite_id not in bsuite.sweep.SETTINGS:
        near = bsuite_id if "/" in bsuite_id else f"{bsuite_id}/0"
        hint = did_you_mean(near, bsuite.sweep.SETTINGS) or " An id looks like bsuite:catch/0."
        raise UsageError(f"bsuite has no environment {bsuite_id!r}.{hint}")
    load = bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT[bsuite.unpack_bsuite_id(bsuite_id)[0]]
    # `mapping_seed` stays: it says which task this is, and must be the same for all instances.
    settings = {key: value for key, value in bsuite.sweep.SETTINGS[bsuite_id].items() if key != "seed"}
    return call_factory(load, f"bsuite:{bsuite_id}", {**settings, **kwargs}, seed)


def make_control(task_id: str, kwargs: Mapping[str, Any], seed: int) -> dm_env.Environment:
    suite = import_control_suite()
    if task_id not in (known := ["/".join(task) for task in suite.ALL_TASKS]):
        hint = did_you_mean(task_id, known) or " An id looks like dm_control:walker/walk."
        raise UsageError(f"The Control suite has no task {task_id!r}.{hint}")
    refuse_seed(kwargs, "random")
    domain, task = task_id.split("/")
    return call_factory(
        getattr(suite, domain).SUITE[task], f"dm_control:{task_id}", {**kwargs, "random": seed}, seed
    )


def _is_old_atari(spec: Any) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv" and spec.namespace is None


def _register_minatar() -> None:
    import gymnasium

    minatar = import_minatar()
    if "MinAtar/Breakout-v0" not in gymnasium.registry:
        minatar.register_envs()
