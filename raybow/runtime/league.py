"""A game's earlier policies: whom actors and the evaluator meet, their ratings, and which is the best."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from raybow.actors.protocol import Evaluation, Match
from raybow.common.messages import Arrays, SharedWeights, Snapshot, Weights, prefixed, under
from raybow.store.policies import Standing

MOST_MEMBERS = 8
_ELO_POINTS = 400  # for odds of 10 to 1


class _Member(NamedTuple):
    weights: Weights
    shared: SharedWeights
    rating: float
    eval_return: float | None  # None if that was against another opponent


class League:
    """Each evaluated policy joins, and the members are thinned out evenly over the run. The best stays."""

    def __init__(
        self,
        share: Callable[[Weights], SharedWeights],
        sides: int,
        opponent: str | None,
        stored: Snapshot | None,
    ) -> None:
        self._share, self._sides, self._opponent = share, sides, opponent
        self._members: list[_Member] = []  # oldest first
        self._best = self._admitted = 0
        if stored is not None:
            values, arrays = stored
            self._best, self._admitted = values["best"], values["admitted"]
            for index, (version, rating, eval_return) in enumerate(values["members"]):
                weights = Weights(tuple(version), under(f"{index}/", arrays))
                eval_return = eval_return if values["opponent"] == opponent else None
                self._members.append(_Member(weights, share(weights), rating, eval_return))

    @property
    def past(self) -> list[SharedWeights]:
        return [member.shared for member in self._members]

    @property
    def rivals(self) -> list[SharedWeights]:
        """The earlier policies that the next evaluation plays against."""
        return [member.shared for member in self._rivals()]

    def admit(self, evaluation: Evaluation, *, crowned: bool = False) -> Standing:
        """It becomes the best unless it is clearly worse. So no lucky score stands in a later one's way."""
        (against_opponent, *matches), rivals = evaluation.played.matches, self._rivals()
        rating, returns = elo([rival.rating for rival in rivals], matches), against_opponent.returns
        best = (
            crowned
            or not rivals
            or (
                self._upper_bound(matches[0].margins, 1) >= 0
                and (rivals[0].eval_return is None or self._upper_bound(returns, 2) >= rivals[0].eval_return)
            )
        )
        # Its own arrays, since those that a worker sent lie in the object store.
        weights = evaluation.weights._replace(
            arrays={k: x.copy() for k, x in evaluation.weights.arrays.items()}
        )
        self._members.append(_Member(weights, self._share(weights), rating, float(np.mean(returns))))
        self._best, self._admitted = len(self._members) - 1 if best else self._best, self._admitted + 1
        if len(self._members) > MOST_MEMBERS:
            self._thin_out()
        return Standing(rating, best)

    def rescore_best(self, eval_return: float) -> None:
        """Updates the best policy's return against the opponent, after it was evaluated again."""
        if self._members:
            self._members[self._best] = self._members[self._best]._replace(eval_return=eval_return)

    def snapshot(self) -> Snapshot:
        members = [(member.weights.version, member.rating, member.eval_return) for member in self._members]
        arrays: Arrays = {}
        for index, member in enumerate(self._members):
            arrays |= prefixed(f"{index}/", member.weights.arrays)
        return Snapshot(
            {"opponent": self._opponent, "best": self._best, "admitted": self._admitted, "members": members},
            arrays,
        )

    def _rivals(self) -> list[_Member]:
        """The best, and one of the others in turn."""
        others = [member for index, member in enumerate(self._members) if index != self._best]
        other = [others[self._admitted % len(others)]] if others else []
        return self._members[self._best : self._best + 1] + other

    def _upper_bound(self, values: Sequence[float], standard_errors: float) -> float:
        """An upper bound of the mean. The error comes from whole rounds, so no side's advantage is in it."""
        size = self._sides if len(values) >= 2 * self._sides else 1
        rounds = np.reshape(values[: len(values) // size * size], (-1, size)).mean(axis=1)
        error = rounds.std(ddof=1) / math.sqrt(len(rounds)) if len(rounds) > 1 else math.inf
        return float(rounds.mean() + standard_errors * error + 1e-9)

    def _thin_out(self) -> None:
        ages = [0, *(member.weights.version[1] for member in self._members)]
        spare = [index for index in range(len(self._members) - 1) if index != self._best]
        index = min(spare, key=lambda index: abs(ages[index + 2] - ages[index]))
        del self._members[index]
        self._best -= index < self._best


def elo(ratings: Sequence[float], matches: Sequence[Match]) -> float:
    """The rating at which the scores against these are expected. A further draw with each keeps it finite.

    An episode scores from 0 to 1 in proportion to its margin. So equals expect a half over all seats, however
    many those are and however they differ.
    """
    if not matches:
        return 0.0
    games = np.array([len(match.margins) + 1 for match in matches])
    score = (games.sum() + sum(sum(m.margins) / (np.abs(m.margins).max() or 1) for m in matches)) / 2
    low, high = min(ratings) - 10 * _ELO_POINTS, max(ratings) + 10 * _ELO_POINTS
    while high - low > 0.01:
        middle = (low + high) / 2
        expected = games @ (1 / (1 + 10 ** ((np.array(ratings) - middle) / _ELO_POINTS)))
        low, high = (middle, high) if expected < score else (low, middle)
    return round((low + high) / 2, 1) + 0.0
