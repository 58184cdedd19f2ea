"""Seeded schedules of deaths, hangs and delays, under which the driver has to keep its invariants."""

import random
from collections import Counter

import pytest

from raybow.replay.limiter import RateLimiter
from raybow.runtime.flow.actors import ActorPool
from raybow.runtime.flow.control import FlowControl
from raybow.runtime.flow.evaluations import Evaluations
from raybow.runtime.flow.inference import InferenceState
from raybow.runtime.supervision.supervisor import Supervisor
from simulation import Violation, World, require
from toolbox import config

HANG_SECONDS = 2.0


class Chaos(World):
    """The seed gives the topology, the ratio, the speed of each side, and who is harmed at which call."""

    def __init__(self, seed, actors=None):
        rng = random.Random(seed)
        count = actors or rng.randint(1, 6)
        self.chunk, self.ratio = rng.choice([4, 16]), rng.choice([0.5, 2.0, 8.0])
        settings = config(
            steps=self.chunk * (2 * count + rng.randint(15, 40)) + rng.randrange(3),
            actors__count=count,
            actors__inference="central" if seed % 2 else "local",
            actors__envs_per_actor=self.chunk,
            actors__chunk_steps=1,
            agent__batch_size=max(1, round(self.chunk * self.ratio * rng.choice([0.7, 1, 3]))),
            learner__block_updates=1,
            replay__samples_per_insert=self.ratio,
            replay__shards=rng.randint(1, 3),
            replay__min_size=self.chunk * rng.randint(1, 5),
            replay__capacity=self.chunk * rng.choice([5, 20, 1_000] if actors is None else [1_000]),
            checkpoint__period_seconds=rng.choice([0.2, 60.0]),
            supervision__hang_seconds=HANG_SECONDS,
            supervision__max_restarts=100,
            supervision__stall_seconds=30.0,
        )
        super().__init__(settings, seed, cluster=rng.random() < 0.5)
        self.seconds["learn"] = rng.choice([0.002, 0.02, 0.1]) if actors is None else 0.0005
        self.seconds["snapshot"] = 0.05 if actors is None else 0.0005
        self.seconds["act"] = rng.choice([0.005, 0.05, 0.5])
        self.faults_left = rng.randint(0, 6) if actors is None else 40
        self.fault_rate = rng.choice([0.01, 0.03, 0.1]) if actors is None else 0.004
        self.harmed, self.lost = Counter(), Counter()
        self.orders_each = 2 if self.cluster else 1
        self.ordered = Counter()  # steps, by the actor that has not yet answered for them
        self.ordered_steps = 0
        self.longest_order = self.chunk

    def on_call(self, process, method, args):
        # A connect is queued for each coming and going of a shard.
        most = 4 + 2 * (self.config.replay.shards + self.lost["replay"])
        require(len(process.calls) <= most, "bounded queues: calls pile up")
        if method == "act":
            require(
                process.waiting["act"] <= self.orders_each, "bounded queues: an actor has too many orders"
            )
            self.check_the_lead(process, args[0].most_steps)
        elif method == "follow":
            require(process.waiting["follow"] == 1, "bounded queues: weights pile up")
        elif method == "learn":
            require(process.waiting["learn"] <= 2, "bounded queues: the learner has too many orders")
            if not (self.lost["learner"] and self.env_steps == self.config.steps):  # Then it catches up.
                ordered = self.sampled + process.waiting["learn"] * self.config.block_size
                require(ordered <= self.owed(), "ratio: the learner is ahead")
        if self.faults_left and self.rng.random() < self.fault_rate:
            self.faults_left -= 1
            self.harm()

    def on_answer(self, process, method, args):
        if method == "act":
            self.ordered[process] -= args[0].most_steps
            self.ordered_steps -= args[0].most_steps

    def owed(self):
        return self.ratio * max(0, self.inserted - self.config.replay.min_size) + 1e-6

    def forgiven(self):
        """The samples that lost shards have cost: each a new warm-up, and the chunks on their way to it."""
        on_their_way = self.config.actors.count * self.orders_each * self.longest_order
        return self.lost["replay"] * self.ratio * (self.config.replay.min_size + on_their_way)

    def slack(self):
        block, all_orders = (
            self.config.block_size,
            self.config.actors.count * self.orders_each * self.longest_order,
        )
        return min(
            3 * block + self.ratio * all_orders, max(block, self.ratio * self.config.replay.capacity / 2)
        )

    def check_the_lead(self, actor, steps):
        self.longest_order = max(self.longest_order, steps)
        unlearnt = (
            self.ratio * (self.inserted + self.ordered_steps - self.config.replay.min_size) - self.sampled
        )
        require(unlearnt < self.slack() + self.forgiven() + 1e-6, "ratio: the actors are ahead")
        self.ordered[actor] += steps
        self.ordered_steps += steps

    def harm(self):
        role = self.rng.choice(["actor", "actor", "learner", "replay", "evaluator", "inference", "inference"])
        victims = [p for p in self.live.values() if p.id.role == role and not p.dead]
        if not victims:
            return
        victim, kind = self.rng.choice(victims), self.rng.choice(["kill", "hang", "delay"])
        # A start that hangs takes minutes to find, and so as long to simulate as many other schedules.
        if kind == "hang" and not self.has_worked(victim) and self.rng.random() < 0.97:
            kind = "kill"
        self.harmed[kind] += 1
        if kind == "kill":
            victim.die()
        elif kind == "hang":
            victim.hung = True
        elif victim.slow_until + HANG_SECONDS < self.clock.time or not victim.slow_until:
            longest = 3 * HANG_SECONDS if role in ("actor", "evaluator") else HANG_SECONDS / 2
            victim.slow_until = self.clock.time + longest * self.rng.random()

    def has_worked(self, process):
        return any(w["pid"] == process.pid and w["ready"] for w in self.status.get("workers", ()))

    def kill(self, worker_id, *, lost=False):
        if lost:
            victim = self.live[worker_id]
            require(victim.dead or victim.hung, "slow is not hung: a sound worker was replaced")
            self.lost[worker_id.role] += 1
            self.ordered_steps -= self.ordered.pop(victim, 0)
        super().kill(worker_id, lost=lost)

    def play(self):
        try:
            require(self.run(), "progress: the run was cut short")
        except Exception as error:
            raise Violation(f"progress: {error!r}") from error
        counters, steps, block = self.counters, self.config.steps, self.config.block_size
        counted = counters.env_steps, counters.inserted, counters.sampled
        require(
            counted == (self.env_steps, self.inserted, self.sampled), "no lost order: an answer is missing"
        )
        require(self.env_steps == steps, "no lost order: the steps do not add up")
        left = self.owed() - self.sampled
        # What is owed stays so if the run ends in a lost shard's warm-up.
        most = (
            self.slack() + self.ratio * self.longest_order + self.forgiven() if self.lost["replay"] else block
        )
        require(left < most + 1e-5, "ratio: the run has ended before its updates")
        last = [row for row in self.rows if row["phase"] == "eval"][-1]
        require(last["policy_env_steps"] == steps, "no lost order: the last weights were not evaluated")
        stored = self.checkpointer.stored[-1]["run"]["counters"]
        require(stored["env_steps"] == steps, "no lost order: the last checkpoint is old")
        require(counters.restarts == self.lost.total(), "a restart was not counted")
        require(self.driver.status()["final"], "no lost order: the best policy was not scored")
        if self.config.actors.central and not self.harmed and self.sampled > 2 * self.slack():
            require(self.process("inference").version[1] > 0, "stale weights: inference never followed")
        require(not self.live, "a worker is left behind")
        return self


def play(seed, actors=None):
    try:
        return Chaos(seed, actors).play()
    except Violation as violation:
        pytest.fail(f"Schedule {seed} breaks an invariant. {violation}")


def test_over_a_thousand_schedules_keep_the_invariants():
    harmed, lost = Counter(), Counter()
    for seed in range(1_200):
        world = play(seed)
        harmed += world.harmed
        lost += world.lost
    assert min(harmed[kind] for kind in ("kill", "hang", "delay")) > 300
    assert min(lost[role] for role in World.PROCESSES) > 200


@pytest.mark.parametrize("seed", range(3))
def test_a_thousand_actors_keep_the_invariants(seed):
    assert play(seed, actors=1_000).lost.total() > 10


def test_a_schedule_repeats():
    one, other = play(8), play(8)
    assert one.lost
    assert (one.rows, one.told, one.clock.time) == (other.rows, other.told, other.clock.time)


def forget_a_lost_actors_steps(self, number, remove=ActorPool.remove):
    steps = self.reserved_steps
    remove(self, number)
    self.reserved_steps = steps


@pytest.mark.parametrize(
    ("owner", "name", "fault", "invariant"),
    [
        (
            RateLimiter,
            "may_sample",
            lambda self, _, may=RateLimiter.may_sample: may(self, 0),
            "learner is ahead",
        ),
        (
            RateLimiter,
            "may_insert",
            lambda self, _, most, may=RateLimiter.may_insert: may(self, 0, most),
            "actors are ahead",
        ),
        (ActorPool, "remove", forget_a_lost_actors_steps, "progress"),
        (FlowControl, "learner_lost", lambda self: None, "progress"),
        (Evaluations, "evaluator_lost", lambda self: None, "progress"),
        (InferenceState, "used", lambda self: None, "stale weights"),
        (InferenceState, "is_up", True, "inference worker"),
        (Supervisor, "hear_heartbeats", lambda self: None, "slow is not hung"),
    ],
)
def test_the_schedules_find_a_planted_fault(monkeypatch, owner, name, fault, invariant):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(Violation, match=invariant):
        for seed in range(200):
            Chaos(seed).play()
