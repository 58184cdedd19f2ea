"""How often a policy would not do what a log or a baseline did, and a small tree that says where."""

from collections import Counter
from typing import Any

import numpy as np

from raybow.actors.policies import Policy
from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.networks.architecture import as_image
from raybow.common.specs.env_spec import Entry, EnvSpec
from raybow.common.specs.nests import element_names

_MOST_DECISIONS, _MOST_COLUMNS, _LEAST_DECISIONS = 20_000, 200, 40
_DEPTH, _LEAST_LEAF_SHARE, _LEAST_GAIN, _CUTS = 3, 0.02, 0.002, 32
# Continuous parts differ if they are this share of their range apart.
_TOLERANCE = 0.075

_Leaf = tuple[list[tuple[int, float, bool]], np.ndarray]
"""Its conditions, each a column, a cut and whether values lie above that; and the rows that meet them."""


class Watched:
    """Plays as `leader` does, and notes what the `network` would have done at an even sample of its turns."""

    def __init__(self, leader: Policy, network: Policy, spec: EnvSpec) -> None:
        self._leader, self._network, self._actions = leader, network, spec.actions
        small = [x for x in spec.inputs if not (x.in_set or as_image(x)) and x.size <= _MOST_COLUMNS]
        self._entries = [
            x
            for x, total in zip(small, np.cumsum([x.size for x in small]), strict=True)
            if total <= _MOST_COLUMNS
        ]
        self._notes: list[tuple[np.ndarray, ...]] = []
        self._count, self._share, self._rng = 0, 1.0, np.random.default_rng(0)

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        moves = self._leader.act(turns, forced)
        own = self._network.act(turns, forced).actions
        rows = np.flatnonzero(turns.asked & (self._rng.random(len(own)) < self._share))
        arrays = [turns.steps.observation[x.name][rows].reshape(len(rows), x.size) for x in self._entries]
        self._notes.append((np.hstack([np.zeros((len(rows), 0)), *arrays]), moves.actions[rows], own[rows]))
        self._count += len(rows)
        if self._count > _MOST_DECISIONS:
            kept = self._rng.random(self._count) < 0.5
            self._notes = [tuple(np.concatenate(x)[kept] for x in zip(*self._notes, strict=True))]
            self._count, self._share = int(kept.sum()), self._share / 2
        return moves

    def summary(self) -> dict[str, Any] | None:
        """The tree is grown on half of the decisions. Its figures come from the other half."""
        if self._count < _LEAST_DECISIONS:
            return None
        numbers, theirs, own = (np.concatenate(x) for x in zip(*self._notes, strict=True))
        columns, words = _columns(numbers, self._entries)
        actions = self._actions
        gaps = np.abs(actions.in_parts(theirs) - actions.in_parts(own))
        departs = (gaps > _TOLERANCE * np.multiply(actions.levels, actions.continuous)).any(axis=1)
        growing = self._rng.random(len(departs)) < 0.5
        leaves, right = [], 0
        for conditions, rows in _grown(columns, departs, growing, ([], np.ones_like(growing))):
            checked = rows & ~growing
            right += int((departs[checked] == (departs[rows & growing].mean() > 0.5)).sum())
            leaves.append(
                {
                    "where": _in_words(conditions, words),
                    "share": float(checked.sum() / (~growing).sum()),
                    "departs": float(departs[checked if checked.any() else rows].mean()),
                    "usually": self._usual_change(theirs[rows & departs], own[rows & departs]),
                }
            )
        share = float(departs[~growing].mean())
        return {
            "share": float(departs.mean()),
            "decisions": len(departs),
            "leaves": sorted(leaves, key=lambda leaf: -leaf["departs"]),
            "faithfulness": right / int((~growing).sum()),
            "by_guessing": max(share, 1 - share),
        }

    def _usual_change(self, theirs: np.ndarray, own: np.ndarray) -> str | None:
        if not len(own) or self._actions.shape:
            return None
        ((pair, _),) = Counter(zip(theirs.tolist(), own.tolist(), strict=True)).most_common(1)
        old, new = (np.asarray(self._actions.decode(x)).tolist() for x in pair)
        return f"{new} instead of {old}" if self._actions.container == "array" else None


def _columns(numbers: np.ndarray, entries: list[Entry]) -> tuple[np.ndarray, list[tuple[str, str | None]]]:
    """Each word gets a column of its own. Also gives each column's name, and its word if it is for one."""
    elements = [(name, entry.words) for entry in entries for name in element_names(entry.name, entry.shape)]
    columns, names = [np.zeros((len(numbers), 0))], list[tuple[str, str | None]]()
    for values, (name, words) in zip(numbers.T, elements, strict=True):
        columns.append(values[:, None] == np.arange(len(words)) if words else values[:, None])
        names += [(name, word) for word in words] or [(name, None)]
    return np.hstack(columns), names


def _grown(columns: np.ndarray, departs: np.ndarray, growing: np.ndarray, leaf: _Leaf) -> list[_Leaf]:
    """Splits by the cut that lowers the squared error most, as in CART."""
    conditions, rows = leaf
    own, least = departs[rows & growing].astype(float), max(5, _LEAST_LEAF_SHARE * growing.sum())
    best = _LEAST_GAIN * growing.sum(), -1, 0.0
    for column, values in enumerate(columns[rows & growing].T if len(conditions) < _DEPTH else ()):
        cuts = np.unique(
            [float(f"{x:.4g}") for x in np.quantile(values, np.linspace(0, 1, _CUTS), method="lower")]
        )
        above = values > cuts[:, None]
        count = above.sum(axis=1)
        gains = (above @ (own - own.mean())) ** 2 * len(own) / np.maximum(1, count * (len(own) - count))
        gains *= np.minimum(count, len(own) - count) >= least
        best = max(best, (gains.max(), column, cuts[gains.argmax()]))
    _, column, cut = best
    if column < 0:
        return [leaf]
    halves = (
        ([*conditions, (column, cut, side)], rows & ((columns[:, column] > cut) == side))
        for side in (False, True)
    )
    return [each for half in halves for each in _grown(columns, departs, growing, half)]


def _in_words(conditions: list[tuple[int, float, bool]], names: list[tuple[str, str | None]]) -> list[str]:
    """A later cut of one column on the same side is the tighter one."""
    texts = {}
    for column, cut, above in conditions:
        name, word = names[column]
        texts[column, above] = (
            f"{name} {'>' if above else '≤'} {cut:g}"
            if word is None
            else f"{name} is {'' if above else 'not '}{word}"
        )
    return list(texts.values())
