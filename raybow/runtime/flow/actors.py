"""Which actors can take an order, for how many chunks, and whose turn it is."""

from collections import OrderedDict
from dataclasses import dataclass

from raybow.actors.protocol import ORDER_SECONDS
from raybow.common.messages import SharedWeights

# The driver's work is by the order, so an order is to last the longer, the more actors there are.
_ORDERS_PER_SECOND = 200
_LONGEST_ORDER_SECONDS = 5.0
# An order that ends before its chunk does brings only counts, so slow actors answer more seldom still.
_UNFINISHED_PER_SECOND, _LONGEST_UNFINISHED_SECONDS = 16, 2.0


@dataclass(eq=False)
class ActorState:
    number: int
    chunks: int
    lease: int = 1  # the chunks that an order gives it leave for
    orders: int = 0  # not answered yet
    reserved_steps: int = 0  # by those orders
    weights: SharedWeights | None = None  # the last that it was sent
    past: SharedWeights | None = None  # the same, of a game's earlier policies


class ActorPool:
    """The actors that are up. Nothing here takes longer with more of them, unless it is `repeatable`."""

    def __init__(self, orders_each: int, *, repeatable: bool) -> None:
        self.orders_each = orders_each
        self.repeatable = repeatable
        self.states: dict[int, ActorState] = {}
        self.orders = self.reserved_steps = self.leases = 0
        # By the orders that they hold, and then by how long they have held that many.
        self._lines: list[OrderedDict[ActorState, None]] = [OrderedDict() for _ in range(orders_each + 1)]

    @property
    def order_seconds(self) -> float:
        """The time after which an actor answers an order, finished or not."""
        unfinished = min(len(self.states) / _UNFINISHED_PER_SECOND, _LONGEST_UNFINISHED_SECONDS)
        return max(ORDER_SECONDS, self._lease_seconds, unfinished)

    def add(self, number: int, chunks: int) -> None:
        self.states[number] = actor = ActorState(number, chunks)
        self._lines[0][actor] = None
        self.leases += actor.lease

    def remove(self, number: int) -> None:
        if (actor := self.states.pop(number, None)) is not None:
            self.book(actor, -actor.orders, -actor.reserved_steps)
            del self._lines[0][actor]
            self.leases -= actor.lease

    def next_free(self) -> ActorState | None:
        """The one that has waited longest. By chunks, a replacement would starve the others.

        A repeatable run does go by chunks, since those are what a resumed run knows.
        """
        line = next(filter(None, self._lines[:-1]), None)
        if line is None:
            return None
        return min(line, key=lambda a: (a.chunks, a.number)) if self.repeatable else next(iter(line))

    def book(self, actor: ActorState, orders: int, steps: int) -> None:
        """Orders were given, or with negative amounts answered."""
        del self._lines[actor.orders][actor]
        actor.orders += orders
        actor.reserved_steps += steps
        self._lines[actor.orders][actor] = None
        self.orders += orders
        self.reserved_steps += steps

    def renew_lease(self, actor: ActorState, chunk_seconds: float, most_in_all: float) -> None:
        """It at most doubles, up to the chunks that fill an order's time and the actor's share of all."""
        share = most_in_all / len(self.states) / self.orders_each
        fitting = 1 if self.repeatable else int(min(self._lease_seconds / max(chunk_seconds, 1e-6), share))
        lease = max(1, min(2 * actor.lease, fitting))
        self.leases += lease - actor.lease
        actor.lease = lease

    @property
    def _lease_seconds(self) -> float:
        return min(len(self.states) / _ORDERS_PER_SECOND, _LONGEST_ORDER_SECONDS / self.orders_each)
