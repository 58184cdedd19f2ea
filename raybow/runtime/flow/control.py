"""Flow control: hears what the workers have done, and says what each is to do next."""

from collections.abc import Sequence
from typing import NamedTuple

from raybow.actors.protocol import ActOrder, ActReport
from raybow.common.config import Config
from raybow.common.messages import SharedWeights
from raybow.learner.protocol import LearnReport
from raybow.replay.limiter import RateLimiter
from raybow.runtime.flow.actors import ActorPool, ActorState
from raybow.runtime.flow.evaluations import Evaluate, Evaluations
from raybow.runtime.flow.inference import Follow, InferenceState

# One order is worked on and one is queued, so the learner never waits for the driver.
_LEARNER_ORDERS = 2
_CHUNKS_PER_PAST_POLICY = 8


class Act(NamedTuple):
    actor: int
    order: ActOrder
    shards_seen: int  # how many times a shard had come up when it was given


class Learn(NamedTuple):
    progress: int


Order = Act | Learn | Follow | Evaluate


class FlowControl:
    """A state machine. Every order must come back as its answer, or as the loss of its worker."""

    def __init__(
        self,
        config: Config,
        actors: ActorPool,
        *,
        env_steps: int = 0,
        inserted: int = 0,
        credit: float = 0.0,
        first_evaluation_seconds: float = 0.0,
    ) -> None:
        """The counts are those of a resumed run."""
        self._config = config
        self.actors = actors
        self.limiter = RateLimiter(config.replay, config.block_size, credit)
        self.evaluations = Evaluations(
            None if actors.repeatable else config.eval.time_share, first_evaluation_seconds
        )
        self.inference = InferenceState(central=config.actors.central)
        self.running = False  # from when `all_roles_are_up` first held
        self.updates = 0  # in the learner's weights; a replacement has fewer
        self._most_updates = 0
        self._env_steps, self._inserted = env_steps, inserted
        self._ladder = 0  # actors that the run has, up or not
        self._shards_seen = 0
        self._shards: dict[int, int] = {}  # those that are up, with `_shards_seen` when they came
        self._learner_is_up = False
        self.learner_orders = 0
        self._weights: SharedWeights | None = None
        self.past: Sequence[SharedWeights] = ()  # the earlier policies that actors meet in turn

    @property
    def all_roles_are_up(self) -> bool:
        shards = self._config.replay.shards
        can_act = bool(self.actors.states) and self.inference.is_up
        return self._learner_is_up and len(self._shards) == shards and can_act

    @property
    def idle(self) -> bool:
        """Whether the actors and the learner have answered every order."""
        return not self.actors.orders and not self.learner_orders

    @property
    def learner_is_behind(self) -> bool:
        return self.updates < self._most_updates and not self.limiter.missing

    @property
    def awaits_evaluation(self) -> bool:
        """On a log alone, later weights are bolder and not better, so none may go without an evaluation."""
        return self._config.offline and self.evaluations.has_backlog

    @property
    def trained(self) -> bool:
        """Whether all steps have been played and learnt from."""
        return self.running and self._learner_is_up and self.idle and self._played_out and not self._may_learn

    # Events

    def actor_added(self) -> None:
        self._ladder += 1

    def actor_ready(self, number: int, chunks: int) -> None:
        self.actors.add(number, chunks)
        self.running |= self.all_roles_are_up

    def actor_lost(self, number: int) -> None:
        self.actors.remove(number)

    def acted(self, act: Act, report: ActReport) -> None:
        actor = self.actors.states[act.actor]
        self.actors.book(actor, -1, -act.order.most_steps)
        actor.chunks = report.chunks
        self.evaluations.others_worked(report.processor_seconds)
        self._env_steps += report.steps
        # While the learner has work, the actors' orders are few, and long ones would only have older weights.
        chunk_size, limiter = self._config.actors.chunk_size, self.limiter
        wanted = not limiter.missing and not limiter.may_sample(self.learner_orders)
        chunk_seconds = report.busy_seconds * chunk_size / max(1, report.steps)
        self.actors.renew_lease(actor, chunk_seconds, wanted * limiter.most_ahead / chunk_size)
        for shard, count in report.inserted.items():
            self._inserted += count
            # An order from before its shard came up has sent the chunk to the one that died.
            if shard in self._shards and self._shards[shard] <= act.shards_seen:
                limiter.inserted(shard, count)

    def followed(self, has_weights: bool) -> None:
        self.inference.followed(has_weights)
        self.running |= self.all_roles_are_up

    def shard_ready(self, number: int, received: int) -> None:
        self._shards_seen += 1
        self._shards[number] = self._shards_seen
        self.limiter.rebase(number, received)
        self.running |= self.all_roles_are_up

    def shard_lost(self, number: int) -> None:
        self._shards.pop(number, None)
        self.limiter.rebase(number, 0)

    def learner_ready(self, updates: int, weights: SharedWeights) -> None:
        self._learner_is_up, self.updates, self._weights = True, updates, weights
        self.running |= self.all_roles_are_up

    def learner_lost(self) -> None:
        self._learner_is_up, self.learner_orders = False, 0

    def learned(self, report: LearnReport | None) -> None:
        """No report means that no shard gave a block."""
        self.learner_orders -= 1
        if report is None:
            return
        self.limiter.sampled(self._config.block_size)
        self.evaluations.others_worked(report.processor_seconds)
        self.updates = report.total_updates
        self._most_updates = max(self._most_updates, self.updates)
        self._weights = report.for_actors or self._weights
        if report.for_evaluator is not None:
            self.evaluations.hand_over(report.for_evaluator, self._env_steps)

    def last_weights(self, weights: SharedWeights) -> None:
        self.evaluations.hand_over(weights, self._env_steps, last=True)

    # Orders

    def next_order(self, *, train: bool) -> Order | None:
        """An order that is allowed now. From here on it counts as given."""
        order: Order | None = self.evaluations.next_order()
        if order is None and train:  # All actors meet the same earlier policy at a time.
            turn = self._env_steps // (
                _CHUNKS_PER_PAST_POLICY * self._config.actors.chunk_size * max(1, self._ladder)
            )
            order = self.inference.next_order(self._weights, self._past_of(turn))
        if order is None and train and self.running:
            order = self._learn() or self._act()
        return order

    def _learn(self) -> Learn | None:
        if not self._learner_is_up or self.learner_orders >= _LEARNER_ORDERS or not self._may_learn:
            return None
        if self.awaits_evaluation:
            return None
        self.learner_orders += 1
        return Learn(self._inserted)

    def _act(self) -> Act | None:
        actors, chunk_size = self.actors, self._config.actors.chunk_size
        left = self._config.steps - self._env_steps - actors.reserved_steps
        most_in_flight = actors.leases * actors.orders_each * chunk_size
        allowed = left > 0 and self._shards and self.limiter.may_insert(actors.reserved_steps, most_in_flight)
        if not allowed or not self.inference.is_up or (actor := actors.next_free()) is None:
            return None
        steps = min(left, actor.lease * chunk_size)
        actors.book(actor, 1, steps)
        news, actor.weights = None if actor.weights is self._weights else self._weights, self._weights
        past = self._new_past(actor)
        order = ActOrder(steps, self._inserted, news, self._ladder, past, actor.lease, actors.order_seconds)
        self.inference.used()
        return Act(actor.number, order._replace(inference=self.inference.endpoint), self._shards_seen)

    def _new_past(self, actor: ActorState) -> SharedWeights | None:
        turn = actor.number + actor.chunks // _CHUNKS_PER_PAST_POLICY
        before, actor.past = actor.past, self._past_of(turn)
        return None if actor.past is before else actor.past

    def _past_of(self, turn: int) -> SharedWeights | None:
        return self.past[turn % len(self.past)] if self.past else None

    @property
    def _played_out(self) -> bool:
        return self._env_steps >= self._config.steps

    @property
    def _may_learn(self) -> bool:
        """At the end, a learner that was replaced makes up for the updates that it has not yet regained."""
        return (self._played_out and self.learner_is_behind) or self.limiter.may_sample(self.learner_orders)
