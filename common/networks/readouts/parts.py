"""The readout for an action of many parts: one set of values for each part.

The head describes the return of the best action. Each value of each part has a score, and an action's return
is that of the best, shifted by how far each of its parts trails that part's highest score (Tavakoli et al.,
2018; Seyde et al., 2023). Parts are chosen in rounds, and the scores of a round are corrected by the choices
before it, so parts can learn to agree. Taking the best of each round gives the highest value, with no search.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.networks import masks
from raybow.common.networks.heads.base import Head
from raybow.common.networks.readouts.base import Choice, Mask, Readout, Return, cross_entropy, score_worth
from raybow.common.networks.readouts.rounds import Round, rounds_of
from raybow.common.specs.action_masks import MaskFormat

_CONTEXT = 64

_Pick = Callable[[Round, tf.Tensor, tf.Tensor | None], tf.Tensor]
"""Gets a round, its scores, and which of them are illegal. Gives `[B, parts]`."""


class _Turn(NamedTuple):
    """What came of one round, in the units of the rewards."""

    chosen: tf.Tensor  # [B, parts]
    scores: tf.Tensor  # [B, parts, slots], relative to each part's best legal one
    legal_scores: tf.Tensor
    lost: tf.Tensor  # [B], by the choice
    barred: tf.Tensor | float  # [B], lost to the mask


class PartsReadout(Readout):
    """It leaves out the parts that are not cut into a few values."""

    noise_size, shifts = 0, True

    def __init__(self, mask_format: MaskFormat, head: Head, rng: np.random.Generator) -> None:
        self._masks, self._head, self._rounds = mask_format, head, rounds_of(mask_format)
        rounds, actions = self._rounds, mask_format.actions
        self._widths = [head.size, _CONTEXT * (len(rounds) > 1), *(each.size for each in rounds)]
        self.size, self.features = sum(self._widths), sum(each.size for each in rounds)
        self.shape = [self.size]
        self._order = np.argsort(np.concatenate([each.parts for each in rounds]))
        columns = np.concatenate([each.columns.ravel() for each in rounds])
        self._slots = np.unique(columns, return_index=True)[1]  # of all values, part by part
        self._discrete = np.repeat(np.logical_not(actions.continuous), actions.sizes)
        self.variables: dict[str, tf.Variable] = {}
        for index, this in enumerate(rounds):
            arrays = {"log_scale": np.zeros((len(this.parts), 1))}
            if index:
                arrays["correction"] = np.zeros((_CONTEXT, this.size))
            if this is not rounds[-1]:
                arrays["embedding"] = rng.uniform(-1, 1, (this.size, _CONTEXT)) / math.sqrt(len(this.parts))
            self.variables |= {f"{index}/{name}": tf.Variable(np.float32(x)) for name, x in arrays.items()}

    def choose(
        self, outputs: tf.Tensor, mask: Mask, forced: tf.Tensor | None = None, noise: tf.Tensor | None = None
    ) -> Choice:
        displaced = []

        def pick(this: Round, scores: tf.Tensor, illegal: tf.Tensor | None) -> tf.Tensor:
            chosen = best = masks.best(scores, illegal)
            if forced is not None:
                wanted = tf.gather(forced, this.parts, axis=1)
                free = wanted < 0
                if illegal is not None:  # Under a joint mask, an earlier choice may have ruled it out.
                    free |= tf.reduce_sum(tf.one_hot(wanted, this.slots) * illegal, axis=2) >= 1
                chosen = tf.where(free, best, wanted)
            displaced.append(tf.not_equal(chosen, best))
            return chosen

        expected, turns = self._play(outputs, mask, pick)
        highest = (self._head.means(expected.outputs) - sum(turn.barred for turn in turns))[:, None]
        return Choice(
            tf.gather(tf.concat([turn.chosen for turn in turns], axis=1), self._order, axis=1),
            tf.reduce_any(tf.concat(displaced, axis=1), axis=1),
            highest + self._side_by_side([turn.scores for turn in turns]),
            highest + self._side_by_side([turn.legal_scores for turn in turns]),
            expected,
        )

    def expected(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> Return:
        return self._play(outputs, mask, _given(actions))[0]

    def regret(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> tf.Tensor:
        return tf.add_n([turn.lost for turn in self._play(outputs, mask, _given(actions))[1]])

    def departure(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
        """The mean over the parts, each of which has its share of the `unit`."""
        parts = len(self._order)
        each = [
            cross_entropy(
                turn.legal_scores * parts / unit, tf.one_hot(turn.chosen, this.slots), 1 - this.empty
            )
            for this, turn in zip(self._rounds, self._play(outputs, mask, _given(actions))[1], strict=True)
        ]
        return tf.reduce_mean(tf.concat(each, axis=1), axis=1)

    def encode(self, actions: tf.Tensor) -> tf.Tensor:
        return tf.concat([x.encode(tf.gather(actions, x.parts, axis=1)) for x in self._rounds], axis=1)

    def _possible(self, mask: tf.Tensor) -> tf.Tensor:
        """`[B, actions.count]`: 1 for each value that some legal action has."""
        mask, sizes = tf.cast(mask, tf.float32), self._masks.sizes
        if self._masks.joint and sizes:
            shapes = [(-1, math.prod(sizes[:i]), n, math.prod(sizes[i + 1 :])) for i, n in enumerate(sizes)]
            mask = tf.concat([tf.reduce_max(tf.reshape(mask, shape), [1, 3]) for shape in shapes], axis=1)
        if self._discrete.all():
            return mask
        after_a_one = tf.concat([tf.ones_like(mask[:, :1]), mask], axis=1)
        return tf.gather(after_a_one, self._discrete.cumsum() * self._discrete, axis=1)

    def _play(self, outputs: tf.Tensor, mask: Mask, pick: _Pick) -> tuple[Return, list[_Turn]]:
        state, context, *numbers = tf.split(outputs, self._widths, axis=1)
        possible = None if mask is None else self._possible(mask)
        # What a joint mask allows in the parts still to come.
        rest = tf.cast(mask, tf.float32) if mask is not None and self._masks.joint else None
        turns = []
        for index, (this, own) in enumerate(zip(self._rounds, numbers, strict=True)):
            scale = score_worth(self._head, self.variables[f"{index}/log_scale"], len(self._order))
            scores = plain = this.scores(own)
            if index:
                scores = this.scores(own + tf.nn.relu(context) @ self.variables[f"{index}/correction"])

            illegal, barred = tf.constant(this.empty[None]) if this.empty.any() else None, 0.0
            if possible is not None and not this.continuous:
                # The network does not see the mask, so what that costs is taken from the scores.
                free = _highest(plain, illegal)
                illegal = _illegality(this, tf.gather(possible, this.columns, axis=1))
                barred = tf.reduce_sum(scale * (free - _highest(plain, illegal)), [1, 2])
                if rest is not None:
                    rest = tf.reshape(rest, [-1, this.slots, rest.shape[1] // this.slots])
                    illegal = _illegality(this, tf.reduce_max(rest, axis=2)[:, None])

            legal_scores = masks.lowered(scores, illegal)
            best = tf.reduce_max(legal_scores, axis=2, keepdims=True)
            chosen = pick(this, scores, illegal)
            one_hot = tf.one_hot(chosen, this.slots)
            lost = tf.reduce_sum(scale * (best - tf.reduce_sum(scores * one_hot, 2, keepdims=True)), [1, 2])
            turns.append(_Turn(chosen, scale * (scores - best), scale * (legal_scores - best), lost, barred))
            if this is not self._rounds[-1]:
                context += this.encode(chosen) @ self.variables[f"{index}/embedding"]
            if rest is not None and not this.continuous:
                rest = tf.reduce_sum(rest * one_hot[:, 0, :, None], axis=1)
        return Return(state, -sum(turn.lost + turn.barred for turn in turns)), turns

    def _side_by_side(self, scores: list[tf.Tensor]) -> tf.Tensor:
        rows = [tf.reshape(each, [-1, each.shape[1] * each.shape[2]]) for each in scores]
        return tf.gather(tf.concat(rows, axis=1), self._slots, axis=1)


def _given(actions: tf.Tensor) -> _Pick:
    return lambda this, *_: tf.gather(actions, this.parts, axis=1)


def _illegality(this: Round, mask: tf.Tensor) -> tf.Tensor:
    return tf.maximum(masks.illegality(mask), this.empty)


def _highest(scores: tf.Tensor, illegal: tf.Tensor | None) -> tf.Tensor:
    return tf.reduce_max(masks.lowered(scores, illegal), axis=2, keepdims=True)
