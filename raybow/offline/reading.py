"""From a log's file to a `Log`: finds its episodes, checks it against a spec, and holds episodes out."""

import functools
import zlib
from pathlib import Path

import numpy as np

from raybow.actors.sources.logs.log import Columns, Log, LoggedEpisodes, Split
from raybow.common.config import Config
from raybow.common.errors import UsageError
from raybow.common.specs.action_masks import BadMask
from raybow.common.specs.actions import index_among
from raybow.common.specs.env_spec import EnvSpec
from raybow.offline.minari_sets import find_data_set, read_data_set
from raybow.offline.specs import columns_for
from raybow.offline.table import (
    EPISODE,
    FIRST_FREE,
    REWARD,
    ROW,
    TERMINATED,
    TRUNCATED,
    Table,
    columns_of,
    names_of,
)
from raybow.store.locations import is_uri

LEAST_EPISODES = 5
_CHOOSING_SHARE, _JUDGING_SHARE = 0.1, 0.2
# A plant that never stops has one episode. It is cut into about so many pieces, of a length in this range.
_PIECES, _PIECE_ROWS = 50, (10, 1_000)
_SAMPLE_ROWS, _MOST_UNKNOWN_SHARE = 100_000, 0.1
_MOST_OVERSHOOT = 0.25
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_GOLDEN_RATIO = 0.618034  # Its multiples spread evenly, and follow no period that a log may have.


def located(name: str) -> str:
    """The absolute path of a log."""
    if is_uri(name):
        raise UsageError(f"The log {name} is a URI. Copy it to this machine, and give its path.")
    if (data_set := find_data_set(name)) is not None:
        return str(data_set.parent if data_set.name == "data" else data_set)
    if not (path := Path(name).expanduser().absolute()).exists():
        raise UsageError(f"The log {path} does not exist. Name a CSV or Parquet file, or a Minari data set.")
    return str(path)


def read_table(config: Config) -> Table:
    from raybow.offline.tabular import read_tabular

    assert config.data.path is not None
    path = located(config.data.path)
    data_set = find_data_set(path)
    table = read_data_set(data_set, config) if data_set else read_tabular(Path(path), config)
    if not table.rows:
        raise UsageError(f"{path} has no rows.")
    return table


def episodes_in(table: Table, spec: EnvSpec | None, piece_rows: int | None) -> tuple[LoggedEpisodes, int]:
    """Also gives the rows of the pieces that episodes were cut into, or 0.

    With `piece_rows=None`, a few long episodes become many pieces, so that some can be held out. Checksums
    cover the columns that a `spec` reads.
    """
    inputs = columns_for(spec, table)[0] if spec else columns_of(table.observation)
    columns = [REWARD, *columns_of(table.action), *inputs]
    episodes = _episodes(table, columns, piece_rows or table.rows)
    if piece_rows is None:
        piece_rows = int(np.clip(table.rows // _PIECES, *_PIECE_ROWS))
        piece_rows *= bool(
            len(episodes.starts) < 2 * LEAST_EPISODES and episodes.lengths.mean() >= 4 * piece_rows
        )
        episodes = _episodes(table, columns, piece_rows) if piece_rows else episodes
    if piece_rows:
        table.notes.append(
            f"Too few episodes could be held out of a log with a few long ones. So each {piece_rows:,} rows "
            "count as one, and returns are over so many steps."
        )
    if not episodes.informative.any():
        raise UsageError(
            f"Each episode of {table.source} has one row, and none is terminated, so nothing shows what "
            "followed. If decisions have no bearing on later ones, add a column `terminated` of ones."
        )
    return episodes, piece_rows


def _episodes(table: Table, columns: list[int], most_rows: int) -> LoggedEpisodes:
    pieces, done, start, before = [], 0, 0, np.full(FIRST_FREE, -1.0)
    for block in table.blocks():
        earlier, rows = np.vstack([before, block[:-1, :FIRST_FREE]]), done + np.arange(len(block))
        first = block[:, EPISODE] != earlier[:, EPISODE]
        if (late := ~first & earlier[:, [TERMINATED, TRUNCATED]].any(axis=1)).any():
            raise UsageError(
                f"{table.at(earlier[late][0, ROW])} ends its episode, but row "
                f"{table.row_in_file(int(block[late][0, ROW])):,} goes "
                "on with it. Give each episode a name of its own, and put its rows in the order of time."
            )
        starts = np.maximum.accumulate(np.where(first, rows, start))
        first = (rows - starts) % most_rows == 0
        cuts = np.union1d([0], np.flatnonzero(first))
        sums = (
            np.add.reduceat(block[:, REWARD], cuts),
            np.add.reduceat(_row_checksums(table, block, columns), cuts),
        )
        pieces.append((first[cuts], rows[cuts], np.maximum.reduceat(block[:, TERMINATED], cuts), *sums))
        done, start, before = done + len(block), starts[-1], block[-1, :FIRST_FREE].copy()
    first, starts, terminated, returns, checksums = map(np.concatenate, zip(*pieces, strict=True))
    terminated, returns, checksums = (
        np.add.reduceat(x, first.nonzero()[0]) for x in (terminated, returns, checksums)
    )
    order = np.argsort(checksums, stable=True)
    copies = np.arange(len(order)) - np.searchsorted(checksums[order], checksums[order])
    checksums[order] += copies.astype(np.uint64)
    return LoggedEpisodes(
        starts[first], np.diff(starts[first], append=done), terminated > 0, returns, checksums
    )


def _row_checksums(table: Table, block: np.ndarray, columns: list[int]) -> np.ndarray:
    """They depend neither on the file's format, nor on the order of its columns, nor on its other rows."""
    with np.errstate(over="ignore"):
        bits = block.astype(np.float32).view(np.uint32).astype(np.uint64)
    for field in (field for field in table.action + table.observation if field.words):
        codes = np.array([zlib.crc32(word.casefold().encode()) for word in field.words])
        bits[:, field.columns[0]] = codes[block[:, field.columns[0]].astype(int)]
    bits = bits[:, columns] * _MIXER
    return (bits ^ (bits >> 29)).sum(axis=1)


def checksum_of(episodes: LoggedEpisodes) -> int:
    return zlib.crc32(episodes.checksums.tobytes() + episodes.terminated.tobytes())


def split_of(episodes: LoggedEpisodes, used: np.ndarray, source: str) -> Split:
    """Episodes whose checksums are among the `used` have shaped the policy before, and judge nothing."""
    count = len(episodes.starts)
    if count < LEAST_EPISODES:
        raise UsageError(
            f"{source} has {count} episode(s). Without a simulator, raybow needs {LEAST_EPISODES} or more, "
            "since some must be held out."
        )
    ranks = np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1))
    judging = ranks < max(2, round(_JUDGING_SHARE * count))
    choosing = ranks >= count - max(1, round(_CHOOSING_SHARE * count))
    judging &= ~np.isin(episodes.checksums, used)
    if judging.sum() < 2:
        raise UsageError(
            f"The earlier policy has learnt from all episodes of {source} that could judge this one."
        )
    split = Split(*map(episodes.only, (~judging & ~choosing, choosing, judging)))
    if not all(each.informative.any() for each in split):
        raise UsageError(
            f"Too few episodes of {source} have a second row or are terminated, to hold some out."
        )
    return split


def bound(table: Table, spec: EnvSpec, episodes: LoggedEpisodes, split: Split, config: Config) -> Log:
    """Rewrites the table's actions and words by the spec's numbers."""
    columns = Columns(*columns_for(spec, table), REWARD)
    if spec.masked != bool(table.mask):
        raise UsageError(
            f"The policy has action masks, but {table.source} has no columns action_mask[0], "
            "action_mask[1] and so on."
            if spec.masked
            else f"{table.source} has action masks, but the policy has none. Set env.ignore=action_mask."
        )
    again = functools.partial(_read_again, config, spec, episodes, split)
    log = Log(spec, table.file, (table.rows, table.width), columns, episodes, split, again, table)
    for block in table.blocks():
        _recode_inputs(table, log, block)
        _recode_actions(table, log, block)
    if config.offline:
        _require_known_rewards(table, log)
    return log


def _read_again(config: Config, spec: EnvSpec, episodes: LoggedEpisodes, split: Split) -> Log:
    table = read_table(config)
    if checksum_of(episodes_in(table, spec, int(episodes.lengths.max()))[0]) != checksum_of(episodes):
        raise UsageError(f"{config.data.path} differs from the log that the run began with.")
    return bound(table, spec, episodes, split, config)


def _require_known_rewards(table: Table, log: Log) -> None:
    """Without a next row or a true end, nothing can be learnt from a row. So such rows must be ordinary."""
    episodes = log.episodes.sample(_SAMPLE_ROWS)
    rewards = np.abs(log.open()[episodes.rows(), REWARD])
    last = rewards[episodes.lengths.cumsum() - 1][~episodes.terminated]
    usual = (rewards.sum() - last.sum()) / max(1, len(rewards) - len(last))
    if (
        len(last) > len(episodes.starts) / 2
        and (last - 3 * usual).sum() > _MOST_UNKNOWN_SHARE * rewards.sum()
    ):
        raise UsageError(
            f"Much of the reward in {table.source} is on the last rows of episodes that are not terminated. "
            "Those count as time limits, after which nothing is known, so that reward would be lost. If the "
            "episodes are over there, mark their last rows in a column `terminated`."
        )


def _recoded(table: Table, block: np.ndarray, column: int, known: tuple[str | float, ...]) -> np.ndarray:
    """A column's values as indices into the `known` words or numbers, if there are any."""
    field = next(field for field in table.action + table.observation if column in field.columns)
    if not (known or field.words):
        return block[:, column]
    distinct, inverse = np.unique(block[:, column], return_inverse=True)
    own = [field.words[int(x)] if field.words else x for x in distinct.tolist()]
    indices = np.array([index_among(known, value) for value in own], float)[inverse]
    if (strange := indices < 0).any():
        takes = ", ".join(map(str, known)) or "numbers"
        where, value = table.at(block[strange][0, ROW]), own[inverse[strange][0]]
        raise UsageError(
            f"{where} has {value!r} in the column {field.name!r}, where the policy takes {takes:.200}."
        )
    return indices


def _recode_inputs(table: Table, log: Log, block: np.ndarray) -> None:
    entries = [entry for entry in log.spec.inputs for _ in range(entry.size)]
    for entry, column in zip(entries, log.columns.inputs, strict=True):
        block[:, column] = values = _recoded(table, block, column, entry.words)
        with np.errstate(all="ignore"):
            stored = values.astype(entry.dtype)
        if (unfit := ~np.isfinite(stored) if entry.is_float else stored != values).any():
            raise UsageError(
                f"{table.at(block[unfit][0, ROW])} has {values[unfit][0]:g} for {entry.name!r}, which is "
                f"{entry.describe()}."
            )


def _recode_actions(table: Table, log: Log, block: np.ndarray) -> None:
    actions, masks = log.spec.actions, log.masks
    choices = [leaf.choices for leaf in actions.leaves for _ in leaf.low]
    values = np.column_stack(
        [_recoded(table, block, *each) for each in zip(log.columns.action, choices, strict=True)]
    )
    if log.spec.from_log:  # A later log's floats may pass the range of the first by a little.
        low, high, is_float = np.array([(*ends, x.is_float) for x in actions.leaves for ends in x.bounds]).T
        near = np.abs(values - values.clip(low, high)) <= _MOST_OVERSHOOT * (high - low) * is_float
        values = np.where(near, values.clip(low, high), values)
    numbers, possible = actions.nearest(values)
    if not possible.all():
        raise UsageError(
            f"{table.at(block[~possible][0, ROW])} has the action {values[~possible][0].tolist()}, but the "
            f"actions are: {actions.describe()}."
        )
    block[:, log.columns.action] = numbers
    if not log.columns.mask:
        return
    if (odd := ~np.isin(block[:, log.columns.mask], (0, 1)).all(axis=1)).any():
        raise UsageError(
            f"{table.at(block[odd][0, ROW])} has a mask that is not all 0 and 1. If "
            f"{names_of(table.mask)[0]!r} "
            "is no mask, set env.mask=none, or rename it."
        )
    try:
        legal = masks.allows(log.legal(block), actions.joined(numbers))
    except BadMask as error:
        raise UsageError(f"{table.source}: {error}") from None
    if not legal.all():
        raise UsageError(
            f"{table.at(block[~legal][0, ROW])} has an action that its own mask forbids. A mask has 1 for "
            "each legal action."
        )
