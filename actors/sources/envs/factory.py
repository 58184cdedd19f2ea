"""Calls the code that makes an environment, and reports its mistakes in the user's terms."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import dm_env

from raybow.actors.sources.envs.faults import closed_on_error, describe
from raybow.actors.sources.envs.wrappers import is_a
from raybow.common.errors import UsageError
from raybow.common.utils.user_code import did_you_mean


def call_factory(
    factory: Any,
    name: str,
    kwargs: Mapping[str, Any],
    seed: int,
    if_taken: Mapping[str, Any] | None = None,
    agents: Sequence[str] | None = None,
) -> Any:
    """Passes `seed` too if the factory has a parameter of that name."""
    if inspect.ismodule(factory):  # PettingZoo's have a function for each of its APIs.
        factory = getattr(factory, "parallel_env", None) or getattr(factory, "env", factory)
    if not callable(factory):
        raise UsageError(
            f"{name} is an object of type {type(factory).__name__}. "
            "Name a class or function instead, so that raybow can make many environments."
        )
    check_arguments(factory, name, kwargs)
    # An environment that changes a list among its arguments must not change it for the others.
    arguments = copy.deepcopy(dict(kwargs)) | taken_by(factory, if_taken)
    if "seed" in _parameters(factory):
        refuse_seed(kwargs)
        arguments["seed"] = seed
    try:
        made = factory(**arguments)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Making the environment {name} failed:\n{describe(error)}") from None
    if is_a(made, "OwnLoop") and (agents := made.agents or (_met(made, name) if agents is None else agents)):
        from raybow.actors.sources.games.asking import AskingGame, as_they_ask
        from raybow.actors.sources.games.seated import SeatedGame

        return SeatedGame(AskingGame(made, agents), seed, as_they_ask)
    return adapt(made, name, seed)


def _met(loop: Any, name: str) -> Sequence[Any]:
    try:
        return loop.meet_agents()
    except (Exception, SystemExit) as error:
        raise UsageError(f"Playing the environment {name} failed:\n{describe(error)}") from None


def adapt(made: Any, name: str, seed: int) -> Any:
    """A dm_env environment, or a `GymnasiumVector`. Only those who use Gymnasium wait for its import."""
    if isinstance(made, dm_env.Environment):
        return made
    if is_a(made, "VectorEnv"):
        from raybow.actors.sources.envs.vector_adapter import GymnasiumVector

        with closed_on_error(made):
            return GymnasiumVector(made, seed)
    # Some follow Gym or PettingZoo without inheriting from it. Other vectors only seem to.
    like_gym = all(hasattr(made, attribute) for attribute in ("reset", "step", "action_space"))
    if is_a(made, "AECEnv", "ParallelEnv") or (
        like_gym and callable(made.action_space) and hasattr(made, "possible_agents")
    ):
        from raybow.actors.sources.games.seated import SeatedGame

        with closed_on_error(made):
            return SeatedGame(made, seed)
    if is_a(made, "Env") or (like_gym and not hasattr(made, "num_envs") and not callable(made.action_space)):
        from raybow.actors.sources.envs.gym_adapter import GymnasiumEnv

        with closed_on_error(made):
            return GymnasiumEnv(made, seed)
    got = "None" if made is None else f"an object of type {type(made).__name__}"
    raise UsageError(
        f"{name} returned {got}. It must return one dm_env.Environment, gymnasium.Env, "
        "gymnasium.vector.VectorEnv or PettingZoo environment, or come from raybow.from_loop or listen."
    )


def taken_by(factory: Callable[..., Any], offered: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (offered or {}).items() if name in _parameters(factory)}


def check_arguments(factory: Callable[..., Any], name: str, given: Collection[str]) -> None:
    parameters = _parameters(factory)
    if parameters and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        check_names(given, parameters, name)


def check_names(given: Collection[str], known: Collection[str], name: str) -> None:
    for key in given:
        if key not in known:
            hint = did_you_mean(str(key), known) or f" It takes {', '.join(known)}."
            raise UsageError(f"env.kwargs has {key!r}, which {name} does not take.{hint}")


def refuse_seed(kwargs: Mapping[str, Any], name: str = "seed") -> None:
    if name in kwargs:
        raise UsageError(
            f"env.kwargs has {name!r}, which would make all environments play the same episodes. "
            "Leave it out and use --seed: each environment gets a seed of its own from that."
        )


def _parameters(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(factory).parameters
    except ValueError:  # a class from a C extension may have no signature
        return {}
