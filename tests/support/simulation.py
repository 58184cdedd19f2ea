"""The real driver against simulated workers on a virtual clock. A run takes milliseconds, and repeats."""

import heapq
import itertools
import random
from collections import Counter, deque
from concurrent.futures import Future
from typing import ClassVar, NamedTuple

from raybow.actors.inference.protocol import Endpoint
from raybow.actors.protocol import (
    ActorRole,
    ActReport,
    Conclusion,
    EvalReport,
    Evaluation,
    Figure,
    Played,
    Verdict,
)
from raybow.common.messages import Weights, WorkerLost
from raybow.learner.protocol import LearnerRole, LearnReport
from raybow.replay.protocol import ShardRole, ShardStats
from raybow.runtime.backend import BackendLost
from raybow.runtime.driver import Driver
from raybow.runtime.status.metrics import Counters, MetricsRecorder

LATENCY_SECONDS = 0.001


class VirtualClock:
    """Time passes only while the driver waits, and then jumps from one event to the next."""

    def __init__(self, most_seconds):
        self.time = 0.0
        self._most_seconds = most_seconds
        self._events = []
        self._order = itertools.count()

    def now(self):
        return self.time

    def after(self, seconds, event):
        heapq.heappush(self._events, (self.time + seconds, next(self._order), event))

    def take(self, inbox, seconds):
        require(self.time < self._most_seconds, "progress: the run does not end")
        deadline = self.time + seconds
        while inbox.empty() and self._events and self._events[0][0] <= deadline:
            due, _, event = heapq.heappop(self._events)
            self.time = max(self.time, due)
            event()
        if inbox.empty():
            self.time = max(self.time, deadline)
            return None
        return inbox.get()


class Violation(BaseException):
    """No `Exception`, since the driver would handle that as a run's failure."""


def require(condition, invariant):
    if not condition:
        raise Violation(invariant)


class Handle(NamedTuple):
    version: tuple[int, int]
    owner: "Process"


class Process:
    """Answers calls one at a time, in their order. The roles' methods are those of its subclasses."""

    def __init__(self, world, worker_id):
        self.world, self.id, self.pid = world, worker_id, len(world.processes)
        self.calls = deque()
        self.waiting = Counter()  # of those, by method
        self.started = self.hung = self.dead = self.closed = False
        self.error = None  # that it answers with
        self.slow_until = 0.0
        self.shards = {}

    def call(self, method, *args):
        name, answer = method.__name__, Future()
        self.calls.append((name, args, answer))
        self.waiting[name] += 1
        self.world.on_call(self, name, args)
        if len(self.calls) == 1:
            self._begin()
        return answer

    def has_a_long_order(self):
        return any(name == "act" and args[0].chunks > 1 for name, args, _ in self.calls)

    def die(self):
        if not self.dead:
            self.dead = True
            self.world.clock.after(LATENCY_SECONDS, self._fail)

    def _fail(self):
        while self.calls:
            name, _, answer = self.calls.popleft()
            self.waiting[name] -= 1
            answer.set_exception(WorkerLost())

    def _begin(self):
        if self.dead:
            self.world.clock.after(LATENCY_SECONDS, self._fail)
        else:
            name, args, _ = self.calls[0]
            seconds = self.world.seconds.get(name, LATENCY_SECONDS) * (args[0].chunks if name == "act" else 1)
            self.world.clock.after(seconds * (0.5 + self.world.rng.random()), self._finish)

    def _finish(self):
        if self.dead or self.hung:
            return
        if (left := self.slow_until - self.world.clock.time) > 1e-9:
            return self.world.clock.after(left, self._finish)
        name, args, answer = self.calls.popleft()
        self.waiting[name] -= 1
        self.world.on_answer(self, name, args)
        if self.calls:
            self._begin()
        if self.error is not None:
            answer.set_exception(self.error)
        else:
            answer.set_result(getattr(self, name)(*args))

    def start(self):
        self.started = True
        return {"pid": self.pid, "device": "CPU:0", "address": "here"}

    def ping(self):
        return None

    def connect(self, shards):
        self.shards = shards

    def close(self):
        self.closed = True


class Actor(Process):
    done = 0
    version = None

    def chunks(self):
        return self.done

    def act(self, order):
        world, steps, shard = self.world, order.most_steps, None
        self.version = order.weights.version if order.weights else self.version
        require(self.version is not None, "an actor plays without weights")
        if world.config.actors.central:
            require(order.inference is not None, "an actor plays without an inference worker")
            inference = world.processes[order.inference.port]
            require(inference.version is not None, "the inference worker serves without weights")
            if inference.dead or inference.hung:
                return ActReport(0, self.done, {}, [], [], self.version, 0.0, 0.0)
        self.done += order.chunks
        if self.shards:
            shard = list(self.shards)[(self.id.number + self.done) % len(self.shards)]
            self.shards[shard].received += steps
        inserted = {} if shard is None else {shard: steps}
        world.env_steps += steps
        world.inserted += sum(inserted.values())
        busy = world.seconds["act"] * steps / world.config.actors.chunk_size
        return ActReport(steps, self.done, inserted, [1.0], [], self.version, busy, 0.0)

    def snapshot(self):
        return self.done


class Inference(Process):
    version = None

    def listen(self, host):
        return Endpoint(host, self.pid, b"")

    def follow(self, weights, past):
        if not weights.owner.dead:
            self.version = weights.version
        return self.version is not None


class Shard(Process):
    received = 0

    def stats(self):
        return ShardStats(self.received, self.received, 0, 0, 0, 0, 0.0)

    def snapshot(self):
        return self.received

    def restore(self, received):
        self.received = received


class Learner(Process):
    done = 0

    def updates(self):
        return self.done

    def published_weights(self):
        return Handle((self.id.incarnation, self.done), self)

    policy_weights = published_weights

    def learn(self, progress):
        if not any(shard.received and not shard.dead for shard in self.shards.values()):
            return None
        config = self.world.config
        updates = config.learner.block_updates
        self.done += updates
        self.world.sampled += config.block_size
        weights = self.published_weights()
        return LearnReport(
            updates, self.done, 0.0, {}, weights, None if self.done % (5 * updates) else weights
        )

    def snapshot(self):
        return self.done

    def restore(self, done):
        self.done = done


class Evaluator(Process):
    def begin(self, weights, terms):
        self.terms = terms
        self.version = weights.version
        return None if weights.owner.dead else self.go_on()

    def conclude(self, weights, terms):
        self.version = None
        return self.go_on()

    def go_on(self):
        if self.world.rng.random() < 0.5:
            return EvalReport(None, [])
        if self.version is None:
            return EvalReport(None, [], conclusion=Conclusion(Figure(1.0, None, 1, [], 0, {}, {})))
        score, target = float(self.version[1]), self.world.config.stop.target
        verdict = Verdict(Played([score], 0, None), score, target is not None and score >= target)
        return EvalReport(Evaluation(Weights(self.version, {}), verdict), [])


class FakeCheckpointer:
    """Asks the workers as the real one does, but between the clock's events and not on threads."""

    score_to_beat = None

    def __init__(self, world):
        self._world = world
        self.stored, self.best = [], None

    def restore(self, worker):
        role, number, _ = worker.id
        done = Future()

        def job():
            if self.stored and role in ("learner", "replay"):
                method = LearnerRole.restore if role == "learner" else ShardRole.restore
                yield worker.remote.call(method, self.stored[-1][role, number])

        def give_up():
            if not done.done():
                done.set_exception(TimeoutError("It gave no answer while it was restored."))

        self._world.clock.after(self._world.config.supervision.hang_seconds, give_up)
        return _drive(job(), done)

    def checkpoint(self, run, learner, shards, actors):
        def job():
            parts = {"run": run}
            try:
                parts["learner", 0] = yield learner.remote.call(LearnerRole.snapshot)
                for actor in actors:
                    yield actor.remote.call(ActorRole.snapshot)
                for shard in shards:
                    parts["replay", shard.id.number] = yield shard.remote.call(ShardRole.snapshot)
            except WorkerLost:
                return False
            self.stored.append(parts)
            return True

        return _drive(job(), Future())

    def best_weights(self):
        done = Future()
        done.set_result(self.best)
        return done

    def keep_policy(self, weights, eval_return, standing, score):
        self.best = weights
        return _drive(None for _ in ())

    def close(self):
        """There is no thread to end."""


def _drive(job, done=None):
    """Runs a generator that yields futures and is sent their results."""
    done = done or Future()

    def advance(answer=None):
        if done.done():
            return
        try:
            error = answer and answer.exception()
            awaited = job.throw(error) if error else job.send(answer and answer.result())
        except StopIteration as end:
            done.set_result(end.value)
        except Exception as error:
            done.set_exception(error)
        else:
            awaited.add_done_callback(advance)

    advance()
    return done


class World:
    """The backend and the run directory of one simulated run. Its counts are of the answers really given."""

    inline = False
    PROCESSES: ClassVar = {
        "actor": Actor,
        "replay": Shard,
        "learner": Learner,
        "evaluator": Evaluator,
        "inference": Inference,
    }

    def __init__(self, config, seed=0, *, cluster=False, most_seconds=2_000):
        self.config, self.cluster = config, cluster
        self.rng, self.clock = random.Random(seed), VirtualClock(most_seconds)
        self.seconds = {
            "start": 0.3,
            "act": 0.05,
            "learn": 0.02,
            "begin": 0.05,
            "go_on": 0.05,
            "snapshot": 0.05,
        }
        self.room = dict.fromkeys(self.PROCESSES, 10**6)
        self.crowding = 1.0
        self.processes, self.live = [], {}
        self.told, self.rows, self.status = [], [], {}
        self.env_steps = self.inserted = self.sampled = 0
        self.interrupted = self.down = False
        self.counters, self.checkpointer = Counters(), FakeCheckpointer(self)

    def run(self):
        metrics = MetricsRecorder(
            self.config, self, self.counters, self.clock, self.told.append, self.rows.append, inline=False
        )
        self.driver = Driver(
            self.config,
            self,
            self.clock,
            self,
            metrics,
            self.checkpointer,
            credit=0.0,
            show=self.status.update,
            interrupted=lambda: self.interrupted,
            satisfied=lambda: False,
        )
        return self.driver.run()

    def process(self, role, number=0):
        return next(p for p in reversed(self.processes) if p.id[:2] == (role, number))

    def on_call(self, process, method, args):
        """For a test to watch or disturb the run."""

    def on_answer(self, process, method, args):
        """Likewise."""

    # As a backend

    def spawn(self, worker_id):
        if not self.has_room(worker_id.role):
            return None
        self.room[worker_id.role] -= 1
        self.live[worker_id] = process = self.PROCESSES[worker_id.role](self, worker_id)
        self.processes.append(process)
        return process

    def kill(self, worker_id, *, lost=False):
        if worker_id in self.live:
            self.room[worker_id.role] += 1
            self.live.pop(worker_id).die()

    def share(self, weights):
        return weights

    def require_alive(self):
        if self.down:
            raise BackendLost("The backend has died.")

    def heartbeats(self):
        """Only simulators' steps beat."""
        sound = (
            p for p in self.live.values() if p.id.role in ("actor", "evaluator") and not (p.hung or p.dead)
        )
        return [p.id for p in sound if p.slow_until > self.clock.time or p.has_a_long_order()]

    def refresh(self):
        """Tests change `room` themselves."""

    def workers_per_core(self, worker_id):
        return self.crowding

    def has_room(self, role):
        return self.room[role] > 0

    def ask_for_room(self, workers):
        self.asked_for = workers

    def shortage(self, role):
        return "all nodes are full", "Add one."

    def exclude_node(self, worker_id, error, proven):
        return self.cluster

    # As a run directory

    def log(self, message):
        """What matters is told too."""

    def add_metrics(self, row):
        """It is published too."""

    def metrics_bytes(self):
        return 0
