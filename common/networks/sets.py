"""The encoder of sets: all rows share its weights, and see each other through their mean and maximum.

It follows Deep Sets (Zaheer et al., 2017). In a graph, each layer also passes messages along the edges.
Its cost is linear in the rows, and no weight depends on their number.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.messages import prefixed
from raybow.common.networks.architecture import Architecture, categories_of
from raybow.common.networks.inputs import Input
from raybow.common.networks.layers import Dense, RowDense
from raybow.common.networks.row_tables import FIRST_PLAIN_CHOICE, ROW, RowTable, Table
from raybow.common.specs.env_spec import Observations

_BEYOND_ALL_INPUTS = 32.0  # A standardised number stays within this.
_MESSAGE = 16
_PLACE_GAIN = 3.0  # Places start with no meaning, and have to gain one in good time.


class Rows(NamedTuple):
    """The set that the action points at."""

    codes: tf.Tensor  # [B, rows, width]
    choices: tf.Tensor  # [B, rows, 1 + combinations]: each row's number, and what is legal with it


class _Columns:
    """Scales the entries of a table column by column, by the rows that are there."""

    def __init__(self, table: Table, revision: int) -> None:
        self._table = table
        self.inputs = {
            e.name: Input(
                e.row, 1, spatial=False, revision=revision, categories=categories_of(e.row), held=True
            )
            for e in table.members
        }
        self._sizes = [entry.row.size for entry in table.members]
        self.width = sum(each.shape[0] for each in self.inputs.values())
        self.variables = {
            f"{entry}/{name}": x for entry, each in self.inputs.items() for name, x in each.variables.items()
        }

    def __call__(self, table: tf.Tensor) -> list[tf.Tensor]:
        """`[B, rows, n]` for each entry."""
        _, *pieces = tf.split(table, [self._table.leading, *self._sizes], axis=2)
        return [
            tf.reshape(prepare(x), [-1, tf.shape(table)[1], *prepare.shape])
            for prepare, x in zip(self.inputs.values(), pieces, strict=True)
        ]

    def adapt(self, tables: np.ndarray) -> None:
        rows = tables[tables[:, :, 0] == ROW][:, self._table.leading :]
        for entry, x in zip(
            self._table.members, np.split(rows, np.cumsum(self._sizes), axis=1), strict=False
        ):
            prepare = self.inputs[entry.name]
            prepare.adapt(x[: prepare.stacks_wanted(len(x))].reshape(-1, 1, *entry.row.shape))


class _Messages:
    """What a node hears from its neighbours, on a log scale so that a larger graph is not out of range."""

    def __init__(self, rng: np.random.Generator, nodes: int, edges: int) -> None:
        self._node, self._edge = RowDense(rng, nodes, _MESSAGE), RowDense(rng, edges, _MESSAGE)
        self.variables = prefixed("node/", self._node.variables) | prefixed("edge/", self._edge.variables)

    def __call__(self, nodes: tf.Tensor, edges: "_Edges") -> tf.Tensor:
        said = tf.reshape(self._node(nodes), [-1, _MESSAGE])
        messages = tf.nn.relu(tf.gather(said, edges.senders) + self._edge(edges.features)) * edges.there
        heard = tf.math.unsorted_segment_sum(
            tf.reshape(messages, [-1, _MESSAGE]), tf.reshape(edges.receivers, [-1]), tf.shape(said)[0]
        )
        return tf.reshape(tf.math.log(1 + heard), [-1, tf.shape(nodes)[1], _MESSAGE])


class _Edges(NamedTuple):
    """Each edge once in each direction, with its nodes counted over the whole batch."""

    senders: tf.Tensor  # [B, 2 * edges]
    receivers: tf.Tensor
    there: tf.Tensor  # [B, 2 * edges, 1]
    features: tf.Tensor  # The first says which way the message goes.


class _Set(NamedTuple):
    """One set of a batch, on its way through the layers."""

    codes: tf.Tensor  # [B, rows, width]
    there: tf.Tensor  # [B, rows, 1]; 0 for padding and plain choices
    count: tf.Tensor  # [B, 1]
    edges: _Edges | None

    def pooled(self, codes: tf.Tensor) -> list[tf.Tensor]:
        """The mean and the maximum of codes that are 0 or more."""
        codes *= self.there
        return [tf.reduce_sum(codes, axis=1) / tf.maximum(self.count, 1), tf.reduce_max(codes, axis=1)]


class _Encoder:
    """The weights for one set."""

    def __init__(self, table: RowTable, revision: int) -> None:
        self.table, self._columns = table, {table.name: _Columns(table, revision)}
        if table.edges:
            self._columns[table.edges.name] = _Columns(table.edges, revision)
        self.inputs = {name: x for each in self._columns.values() for name, x in each.inputs.items()}
        self.width = self._columns[table.name].width + bool(table.pointer)
        self._most_rows = tf.Variable(0.0, trainable=False)
        self.variables = {"most_rows": self._most_rows}
        for columns in self._columns.values():
            self.variables |= prefixed("input/", columns.variables)

    def add_layers(self, rng: np.random.Generator, sizes: tuple[int, ...], contexts: list[int]) -> None:
        table, self._layers = self.table, []
        edges = table.edges and 1 + self._columns[table.edges.name].width
        self._plain = table.pointer.plain if table.pointer else 0
        for depth, (inputs, size) in enumerate(zip([self.width, *sizes], sizes, strict=False)):
            messages = _Messages(rng, inputs, edges) if edges else None
            own = RowDense(rng, inputs + _MESSAGE * bool(edges) + self._plain * (not depth), size)
            shared = Dense(rng, contexts[depth], size, None)
            self._layers.append((messages, own, shared))
            for name, layer in (("messages", messages), ("own", own), ("shared", shared)):
                self.variables |= prefixed(f"{depth}/{name}/", layer.variables if layer else {})
        if table.set.places:
            self.variables["places"] = tf.Variable(np.zeros((table.set.places, sizes[0]), np.float32))

    def read(self, tables: dict[str, tf.Tensor]) -> tuple[_Set, list[tf.Tensor]]:
        """Also gives a first summary: each column's mean and extremes, and the number of rows."""
        table = tables[self.table.name]
        there = tf.cast(tf.equal(table[:, :, :1], ROW), tf.float32)
        columns = self._columns[self.table.name](table)
        if self.table.pointer:
            legal = tf.cast(table[:, :, 2 : self.table.leading], tf.float32)
            columns.append(tf.reduce_mean(legal, axis=2, keepdims=True))
        x, count = tf.concat(columns, axis=2) * there, tf.reduce_sum(there, axis=1)
        own = _Set(x, there, count, self._edges(tables, tf.shape(table)))
        offset = _BEYOND_ALL_INPUTS * tf.sign(count)
        mean, highest, lowest = own.pooled(x)[0], *(own.pooled(y + _BEYOND_ALL_INPUTS)[1] for y in (x, -x))
        # More rows than training has seen count as that many.
        size = tf.math.log(1 + tf.minimum(count, self._most_rows))
        return own, [mean, highest - offset, offset - lowest, size - 0.7 * tf.math.log(1 + self._most_rows)]

    def layer(self, depth: int, own: _Set, context: tf.Tensor, table: tf.Tensor) -> _Set:
        (messages, dense, shared), x = self._layers[depth], [own.codes]
        if messages and own.edges:
            x.append(messages(own.codes, own.edges))
        if self._plain and not depth:
            kinds = np.arange(FIRST_PLAIN_CHOICE, FIRST_PLAIN_CHOICE + self._plain, dtype=np.float32)
            x.append(tf.cast(tf.equal(tf.cast(table[:, :, :1], tf.float32), kinds), tf.float32))
        y = dense(tf.concat(x, axis=2)) + shared.with_noise(None)(context)[:, None]
        if "places" in self.variables and not depth:
            first, known = self.table.pointer.before if self.table.pointer else 0, self.table.set.places
            places = tf.cast(table[:, :, 1], tf.float32) - first
            meaning = tf.gather(
                self.variables["places"], tf.cast(tf.clip_by_value(places, 0, known - 1), "int32")
            )
            y += meaning * (_PLACE_GAIN * own.there * tf.cast(places < known, tf.float32)[:, :, None])
        y = tf.nn.relu(y)
        return own._replace(codes=y + own.codes if depth and y.shape[2] == own.codes.shape[2] else y)

    def adapt(self, frames: Observations, chosen: np.ndarray) -> None:
        for name, columns in self._columns.items():
            columns.adapt(frames[name][chosen])
        most = (frames[self.table.name][:, :, 0] == ROW).sum(axis=1).max()
        self._most_rows.assign(max(self._most_rows.numpy(), np.float32(most)))

    def _edges(self, tables: dict[str, tf.Tensor], nodes: tf.Tensor) -> _Edges | None:
        if self.table.edges is None:
            return None
        table = tables[self.table.edges.name]
        there, offsets = tf.cast(table[:, :, :1], tf.float32), tf.range(nodes[0])[:, None] * nodes[1]
        starts, ends = (tf.cast(table[:, :, column], tf.int32) + offsets for column in (1, 2))
        features = self._columns[self.table.edges.name](table)
        forth, back = (tf.concat([way * there, *features], axis=2) for way in (0.2, -0.2))
        both_ways = [starts, ends], [ends, starts], [there, there], [forth, back]
        return _Edges(*(tf.concat(pair, axis=1) for pair in both_ways))


class SetEncoder:
    """Each layer gives a row what is known so far of the whole observation: its *context*."""

    def __init__(
        self,
        architecture: Architecture,
        tables: list[RowTable],
        plain_features: int,
        rng: np.random.Generator,
    ) -> None:
        self._sizes = sizes = architecture.row_layers
        self._encoders = [_Encoder(table, architecture.revision) for table in tables]
        first = plain_features + sum(3 * encoder.width + 1 for encoder in self._encoders)
        contexts = [first, *(first + 2 * len(tables) * size for size in sizes)]
        self.features, self.variables = contexts[-1], dict[str, tf.Variable]()
        for encoder in self._encoders:
            encoder.add_layers(rng, sizes, contexts)
            self.variables |= prefixed(f"{encoder.table.set.name}/", encoder.variables)
        self.inputs = {name: x for encoder in self._encoders for name, x in encoder.inputs.items()}

    def __call__(self, stacks: dict[str, tf.Tensor], plain: list[tf.Tensor]) -> tuple[tf.Tensor, Rows | None]:
        """The last context. `plain` are the features of the other entries, if there are any."""
        tables = {name: x[:, -1] for name, x in stacks.items()}
        sets, summaries = zip(*(encoder.read(tables) for encoder in self._encoders), strict=True)
        context = first = tf.concat([*plain, *(x for summary in summaries for x in summary)], axis=1)
        for depth in range(len(self._sizes)):
            sets = tuple(
                encoder.layer(depth, own, context, tables[encoder.table.name])
                for encoder, own in zip(self._encoders, sets, strict=True)
            )
            context = tf.concat([first, *(x for own in sets for x in own.pooled(own.codes))], axis=1)
        for encoder, own in zip(self._encoders, sets, strict=True):
            if (table := encoder.table).pointer:
                return context, Rows(
                    own.codes, tf.cast(tables[table.name][:, :, 1 : table.leading], tf.float32)
                )
        return context, None

    def adapt(self, frames: Observations, stacks: np.ndarray) -> None:
        for encoder in self._encoders:
            encoder.adapt(frames, stacks[:256, -1])
