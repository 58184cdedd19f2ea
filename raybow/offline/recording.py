"""Plays a rule or a stored policy in a simulator, and writes its decisions as a log."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np

from raybow.actors.evaluation.episodes import USUAL_LIMIT_STEPS
from raybow.actors.loop import EnvironmentLoop
from raybow.actors.policies import Policy
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.make import make_source
from raybow.actors.sources.protocol import Moves, Source
from raybow.common.config import Config, EnvConfig
from raybow.common.errors import RunError, UsageError
from raybow.common.specs import nests
from raybow.common.specs.action_masks import MASK
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils import seeding
from raybow.offline.roles import roles_of
from raybow.offline.specs import observed_names, part_names
from raybow.offline.table import MOST_NUMBERS
from raybow.offline.tabular import connect
from raybow.results.named_policies import policy_of
from raybow.results.output import local_path, replacing
from raybow.settings.environment import stored_form, surveyed
from raybow.settings.players import absolute_player, read_player
from raybow.settings.resolve import maker_of
from raybow.store.locations import Location

_WIDTH, _BLOCK_STEPS = 8, 1_000
_FORMATS = {".csv": "csv", ".parquet": "parquet"}


def record(config: Config, who: str, episodes: int, noise: float, out: Location) -> tuple[int, float]:
    """Returns the number of rows, and the mean return."""
    path = local_path(out)
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"The log's name must end in .csv or .parquet, unlike {out}.")
    if path.exists():
        raise UsageError(f"{path} exists, and a log is never replaced. Delete it, or name another --out.")
    who = absolute_player(who)
    maker, found = surveyed(
        maker_of(config.env.id, config.env, None), config, None, in_pairs=True, apart=False
    )
    spec = stored_form(found, config.network.revision).with_bins(None)
    if spec.game or spec.sets or found.calls_in_at or found.mean_elapsed not in (None, 1):
        raise UsageError(
            "A log cannot hold games, sets or elapsed times, and simulators that call in are not recorded."
        )
    player, columns = (
        read_player("policy", who, found.spec),
        _columns(spec, Config(env=EnvConfig(id=maker.name))),
    )
    alone = found.sharing or found.streams or config.actors.envs_per_actor == 1
    seeds = seeding.env_seeds(config.seed, "record", count=1 if alone else min(episodes, _WIDTH))
    with (
        maker.directory_kept(),
        tempfile.TemporaryDirectory() as folder,
        connect(Path(folder)) as database,
        contextlib.closing(make_batch(maker, spec, seeds, 0, config.actors.threads)) as envs,
        replacing(path) as unfinished,
    ):
        source = make_source(envs, config)
        policy = policy_of(player, source, seeds[0])
        assert policy is not None
        database.execute(f"CREATE TABLE log ({', '.join(f'c{at} DOUBLE' for at in range(len(columns)))})")
        for block in _play(config, source, policy, episodes, noise):
            database.register("block", np.ascontiguousarray(block.T))
            database.execute("INSERT INTO log FROM block")
        named = (
            duckdb.SQLExpression(f"c{at}::{kind}").alias(name) for at, (name, kind) in enumerate(columns)
        )
        table = database.sql("FROM log ORDER BY c0, rowid").select(*named)
        try:
            (table.write_csv if path.suffix.lower() == ".csv" else table.write_parquet)(str(unfinished))
        except duckdb.Error as error:
            raise UsageError(f"Cannot write {path}: {error}") from None
        ((rows, earned),) = database.sql(f"SELECT count(*), sum(c{len(columns) - 3}) FROM log").fetchall()
    return rows, earned / episodes


def _columns(spec: EnvSpec, config: Config) -> list[tuple[str, str]]:
    """Each one's name, and its type in SQL."""

    def kinds(arrays: list[tuple[str, int]]) -> list[str]:
        return [
            {"float32": "FLOAT", "float64": "DOUBLE"}.get(dtype, "BIGINT")
            for dtype, size in arrays
            for _ in range(size)
        ]

    mask = nests.element_names(MASK, (spec.mask_format().size,)) if spec.masked else []
    if mask and len(spec.actions.sizes) == 1:  # Its columns then say which values there are.
        mask = [f"{MASK}[{value}]" for value in spec.actions.values[0]]
    names = [
        "episode",
        *observed_names(spec),
        *mask,
        *part_names(spec.actions),
        "reward",
        "terminated",
        "truncated",
    ]
    if len(names) > MOST_NUMBERS:
        raise UsageError(f"A row would have {len(names):,} numbers, and a log has at most {MOST_NUMBERS:,}.")
    if roles_of(names, config, "The log").observation != observed_names(spec):
        raise UsageError(
            "An entry of the observation has a name that means something else in a log. Rename it."
        )
    arrays = [("int", 1), *((x.dtype, x.size) for x in spec.inputs), ("int", len(mask))]
    arrays += [*((x.dtype, len(x.low)) for x in spec.actions.leaves), ("float32", 1), ("int", 2)]
    return list(zip(names, kinds(arrays), strict=True))


def _play(
    config: Config, source: Source, policy: Policy, episodes: int, noise: float
) -> Iterator[np.ndarray]:
    """Blocks of rows. Each stream plays its share of the episodes, so that short ones are not favoured."""
    spec, size, rng = source.envs.spec, source.size, seeding.generator(config.seed, "noise")
    limit = USUAL_LIMIT_STEPS if config.eval.max_episode_steps == "auto" else config.eval.max_episode_steps
    steps = []
    for first in range(0, episodes, size):
        loop, numbers = EnvironmentLoop(source, policy), first + np.arange(size)
        active = numbers < episodes
        while active.any():
            before, moves = loop.turns, loop.decide(active)
            random = rng.random(size) < noise
            moves.actions[random] = source.masks.random(rng, before.legal[random])
            moves = moves._replace(exact={row: x for row, x in moves.exact.items() if not random[row]})
            finished, after = loop.play(moves, active), loop.turns.steps
            if finished is not None and finished.failed.any():
                raise RunError(
                    f"The simulator failed, so nothing was written:\n{source.envs.take_faults()[0]}"
                )
            terminated = after.ended & (after.discount == 0)
            over = after.ended | (loop.lengths >= limit)
            seen = [before.steps.observation[entry.name].reshape(size, -1) for entry in spec.inputs]
            outcome = _values(spec, moves), after.reward, terminated, over & ~terminated
            steps.append(np.column_stack([numbers, *seen, *[before.legal] * spec.masked, *outcome])[active])
            active &= ~over
            if len(steps) == _BLOCK_STEPS:
                yield np.concatenate(steps)
                steps = []
    if steps:
        yield np.concatenate(steps)


def _values(spec: EnvSpec, moves: Moves) -> np.ndarray:
    played, count = spec.actions.decode(moves.actions), len(moves.actions)
    return np.hstack([np.reshape(nests.pick(played, leaf.path), (count, -1)) for leaf in spec.actions.leaves])
