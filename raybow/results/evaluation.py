"""Scores a stored policy on fresh episodes, in this process."""

import contextlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from raybow.actors.evaluation import conclusion
from raybow.actors.evaluation.called import CalledEpisodes
from raybow.actors.evaluation.episodes import USUAL_LIMIT_STEPS
from raybow.actors.evaluation.evaluator import Evaluator
from raybow.actors.evaluation.rounds import OutOfTime
from raybow.actors.evaluation.statistics import carried_over
from raybow.actors.protocol import Baseline, Match
from raybow.actors.sources.envs.camera import Camera
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.make import make_source
from raybow.common.config import Config
from raybow.common.errors import RunError, UsageError
from raybow.common.redaction import masked
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils import seeding
from raybow.common.utils.user_code import absolute_reference
from raybow.results.atari_scores import human_normalised
from raybow.results.loading import Which, build_network
from raybow.results.named_policies import episodes_of, policy_of
from raybow.results.output import local_path
from raybow.results.video import Film
from raybow.settings.environment import fitted, held_out, surveyed
from raybow.settings.games import sides_of
from raybow.settings.keys import Settings, flatten, to_config
from raybow.settings.players import absolute_player, read_player
from raybow.settings.resolve import Env, maker_of, override
from raybow.store.locations import Location, for_reading
from raybow.store.policies import StoredPolicy, read_policy

_PURPOSE = "fresh episodes"
_CHANGEABLE = ("env.kwargs", "eval.env_kwargs", "eval.max_episode_steps", "eval.opponent", "eval.baseline")


@dataclass(frozen=True)
class SeatScore:
    mean: float
    wins: int
    draws: int
    losses: int


@dataclass(frozen=True)
class Score:
    mean: float
    interval: tuple[float, float] | None
    """The 95% confidence interval of the mean. One episode gives none."""
    returns: list[float]
    cut_off: int
    """Episodes that had not ended after `eval.max_episode_steps`."""
    faults: list[str]
    """For each episode that failed, the simulator's error. Such an episode counts as far as it got."""
    human_normalised: float | None
    """For the 57 usual Atari games: 0 is random play, and 1 the human tester."""
    opponent: str | None = None
    """In a game. The rest is only for one of rivals."""
    wins: int | None = None
    """The episodes in which the policy's side earned more than the mean of the others."""
    draws: int | None = None
    losses: int | None = None
    seats: dict[str, SeatScore] | None = None
    """By seat, or by the seats of a side, as in `north and south`."""
    rating: float | None = None
    """In Elo points above the run's first evaluated policy, as it was rated in training."""
    baseline: Baseline | None = None
    info: dict[str, float] | None = None
    """The means of the numbers in the episodes' last `info`, if it has any."""
    info_sum: dict[str, float] | None = None
    """The means of their sums over an episode's steps."""


def evaluate(
    directory: Location,
    *,
    episodes: int = 100,
    seed: int = 0,
    env: Env | None = None,
    checkpoint: Which = "best",
    video: str | os.PathLike[str] | None = None,
    torso: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    opponent: Location | None = None,
    baseline: Location | None = None,
) -> Score:
    """Plays a run's policy without Ray, noise or random actions, on episodes that training never saw.

    Args:
        directory: The run directory.
        episodes: Exactly this many are played.
        seed: The same seed and number of episodes give the same returns.
        env: Another environment with the same specs. It gets the run's `env.kwargs` too.
        checkpoint: `best` is the version with the highest evaluation, or in a game the strongest.
        video: An `.mp4` or `.gif` file, for the first episode.
        torso: As for `load_policy`.
        overrides: New values for `env.kwargs`, and for the keys of `eval` that do not concern training.
        opponent: Who has a game's other seats: `random`, `self`, a run directory or a rule. By default the
            run's `eval.opponent`.
        baseline: A rule, a run directory or `random`, to be scored on the same seeds. By default the run's
            `eval.baseline`.

    Raises:
        UsageError: If there is no policy, or the environment does not fit it or cannot be filmed.
    """
    if episodes < 1 or seed < 0:
        raise UsageError(f"The episodes must be 1 or more and the seed 0 or more, not {episodes} and {seed}.")
    with for_reading(directory) as run:
        stored, trained = read_policy(run, checkpoint), run.read_config()
    given = {"eval.opponent": opponent, "eval.baseline": baseline}
    named = {key: os.fspath(name) for key, name in given.items() if name is not None}
    if trained.offline and env is None:
        raise UsageError(f"The run in {run.location} has no simulator. Give one as env, or call `estimate`.")
    config = _changed(trained, env, flatten(overrides or {}) | named)
    against, to_beat = (
        name and absolute_player(name) for name in (config.eval.opponent, config.eval.baseline)
    )
    # Before the simulator can change the working directory.
    film, torso = None if video is None else Film(local_path(video)), torso and absolute_reference(torso)
    spec, together = stored.architecture.spec, config.actors.envs_per_actor > 1
    maker = held_out(maker_of(config.env.id, config.env, env), config)
    maker, found = surveyed(maker, config, spec, in_pairs=together, apart=False)
    spec = fitted(spec, found.spec, f"the policy in {run.location}")
    stored = stored.reading(spec)._replace(returns_seen=None) if trained.offline else stored
    config = config.changed({"game.sides": sides_of(found, config)})
    other = read_player("eval.opponent", against, found.spec)
    rival = read_player("eval.baseline", to_beat, found.spec)
    width = config.changed({"eval.episodes": episodes}).eval.width(config.actors.envs_per_actor)
    seeds = seeding.env_seeds(seed, _PURPOSE, count=1 if found.sharing else width)

    with maker.directory_kept():
        if found.calls_in_at:
            return _of_callers(config, maker, build_network(stored, torso), stored, rival, episodes, film)
        if film is not None:
            camera = Camera(maker, spec, seeds[0])
            with contextlib.closing(camera.envs):
                filmed, network = make_source(camera.envs, config), build_network(stored, torso)
                film.shoot(camera, episodes_of(_unprobed(config), filmed, network, other, seed).play(1))
        else:
            network = build_network(stored, torso)
        with contextlib.closing(make_batch(maker, spec, seeds, 0, config.actors.threads)) as envs:
            source = make_source(envs, config)
            games = episodes_of(config, source, network, other, seed)
            played, theirs = Evaluator(config, games, policy_of(rival, source, seed)).score(
                episodes, seed, _PURPOSE
            )
    same = (config.env, config.eval.env_kwargs) == (trained.env, trained.eval.env_kwargs)
    seen = stored.returns_seen if same else carried_over(stored.returns_seen, played.returns)
    figure = conclusion.figure(played, seen)
    score = Score(
        mean=figure.mean,
        interval=figure.interval,
        returns=played.returns,
        cut_off=figure.cut_off,
        faults=figure.faults,
        human_normalised=human_normalised(maker.name, figure.mean) if maker.is_atari else None,
        opponent=masked(against),
        baseline=conclusion.compared(played.returns, theirs, seen) if theirs else None,
        info=figure.info or None,
        info_sum=figure.info_sum or None,
    )
    if not played.matches:
        return score
    return _with_match(score, played.matches[0], _side_names(spec, source.sides), stored.rating)


def _of_callers(
    config: Config,
    maker: EnvMaker,
    network: Any,
    stored: StoredPolicy,
    rival: Any,
    episodes: int,
    film: Film | None,
) -> Score:
    """Listens as training does, until so many episodes have ended. They have no seeds to share."""
    from raybow.runtime.backend import InlineRemote
    from raybow.runtime.callers import evaluating_host

    if film is not None:
        raise UsageError("Simulators that call in cannot be filmed.")
    called = CalledEpisodes(config.supervision.stall_seconds)
    with contextlib.closing(evaluating_host(config, maker, network, rival)) as host:
        print(f"Waiting for {episodes:,} episodes at {host.address}/act.", file=sys.stderr, flush=True)
        called.host = InlineRemote(lambda method, *arguments: getattr(host, method)(*arguments))
        called.load(stored.arrays)
        try:
            played, theirs = Evaluator(config, called, rival).score(episodes, 0, _PURPOSE)
        except OutOfTime:
            raise RunError("No simulator has called for supervision.stall_seconds.") from None
    figure, seen = conclusion.figure(played, stored.returns_seen), stored.returns_seen
    baseline = conclusion.compared(played.returns, theirs, seen, paired=False) if theirs else None
    return Score(figure.mean, figure.interval, played.returns, 0, [], None, baseline=baseline)


def _unprobed(config: Config) -> Config:
    """A film shows one episode, so the search for a longer limit must not play it again."""
    limit = config.eval.max_episode_steps
    return config.changed({"eval.max_episode_steps": USUAL_LIMIT_STEPS if limit == "auto" else limit})


def _side_names(spec: EnvSpec, sides: np.ndarray) -> list[str]:
    return [" and ".join(np.compress(side, spec.seating().game.names)) for side in sides]


def _with_match(score: Score, match: Match, names: list[str], rating: float | None) -> Score:
    seats = {}
    for side in sorted(set(match.sides)):
        own = Match(*(np.compress(np.equal(match.sides, side), column).tolist() for column in match))
        seats[names[side]] = SeatScore(fmean(own.returns), *own.tally())
    wins, draws, losses = match.tally()
    return replace(score, wins=wins, draws=draws, losses=losses, seats=seats, rating=rating)


def _changed(config: Config, env: Env | None, overrides: Settings) -> Config:
    for key in overrides:
        if not key.startswith(_CHANGEABLE):
            raise UsageError(f"{key} has no bearing on eval. Set only {', '.join(_CHANGEABLE)}.")
    named: Settings = {"env.id": env} if isinstance(env, str) else {}
    if config.offline:  # These have named the log's columns, and an actor's streams were no simulators.
        named = {
            "env.id": "simulator",
            "env.ignore": (),
            "env.mask": "auto",
            "actors.envs_per_actor": 16,
        } | named
    # What the caller asks for must not be overlaid by what the run held out.
    asked = {key.removeprefix("env.kwargs.") for key in overrides}
    kept = (
        {}
        if "env.kwargs" in overrides
        else {k: v for k, v in config.eval.env_kwargs.items() if k not in asked}
    )
    config = config.changed({"eval.env_kwargs": kept})
    return to_config(override(flatten(config.to_dict()), overrides | named))
