"""Sizes a run to its machine: the device, the ratio, the actors, where inference runs, and the shards."""

import contextlib
import math
from collections.abc import Callable, Collection
from typing import Any

from raybow.actors.evaluation.rounds import LEAST_ROUND
from raybow.actors.sources.envs.survey import Survey
from raybow.common.errors import UsageError
from raybow.common.utils.memory import size_text
from raybow.progress import duration
from raybow.settings.keys import Settings, flatten
from raybow.settings.machine import Costs, Machine
from raybow.settings.measured import full_chunks
from raybow.settings.plan import Plan
from raybow.settings.presets import PIXELS_ON_A_GPU
from raybow.settings.throughput import Throughput

_SIZED_KEYS = ("actors.count", "actors.inference", "replay.shards", "learner.gpu", "eval.processes")

_LEARNERS_CORES = 2  # with its shard
_MOST_SAMPLES_PER_INSERT = 128.0
# Past this ratio, more samples save fewer steps. So the learner then gets only one core for so many actors.
# A small batch makes more updates of the few samples.
_MODEST_RATIO, _MODEST_BATCH, _ACTORS_FOR_A_LEARNER = 32.0, 64, 16
_MOST_INSTANCES, _MOST_THREADS, _MOST_WAITING_PROCESSES = 128, 64, 32
_LEAST_STEPS_PER_STREAM = 2_000  # Or an instance might play too few episodes.
# An actor's simulators should take this many times as long as its call of the network.
_STEPS_PER_CALL, _LEAST_STREAMS = 20, 16
_LEAST_WARM_UPS = 10  # the length of a run, in replay.min_size
_HEADROOM = 1.2
_BUSIEST_SHARD = 0.6
_MOST_EVALUATING_PROCESSES, _LEAST_SECONDS_TO_SPREAD = 16, 3e-4
# Of the free memory, a run takes at most this share. The learner, the evaluator and Ray take the base.
_MEMORY_SHARE, _BASE_BYTES = 0.7, 2e9
_WORKER_BYTES, _TENSORFLOW_BYTES = 6e7, 4e8  # of an actor, beside its simulators


class Sizing:
    """Each choice sees those before it, and leaves the keys that are `fixed` alone."""

    def __init__(
        self, planned: Callable[[Settings], Plan], found: Survey, fixed: Collection[str], *, recipe: bool
    ) -> None:
        """`planned` gives the plan with further defaults. Only a `recipe` may change the learning."""
        self._planned, self._found, self._fixed, self._recipe = planned, found, fixed, recipe
        self._chosen: Settings = {}
        self._plan = planned({})
        self._costs, self._cores = Costs.typical(self._plan), 1 + _LEARNERS_CORES

    def for_a_cluster(self) -> Plan:
        """Its nodes are unknown, so only the ratio is chosen, as for one actor."""
        self._fixed = {*self._fixed, *_SIZED_KEYS}
        self._choose_ratio(self._actors)
        return self._with_note("")

    def for_machine(self, machine: Machine) -> Plan:
        if all(key in self._fixed for key in _SIZED_KEYS):
            return self._plan
        self._cores, found = machine.cores, self._found
        # A server may allow only so many instances, and so may the ports that a user has counted out.
        counted = (
            found.takes_index
            and "actors.envs_per_actor" in self._fixed
            and not (found.sharing or found.streams)
        )
        if counted or self._plan.maker.is_remote:
            self._fixed = {*self._fixed, "actors.count", "eval.processes"}
        self._choose_device(machine)
        self._choose_instances(machine)
        self._choose_ratio(self._fitting_actors(machine, central=True))
        self._choose_inference(machine)
        self._choose_actors(machine)
        self._share_out_finds()
        self._choose_shards()
        self._choose_evaluation(machine)
        return self._with_note(self._summary(machine))

    def _set(self, **choices: Any) -> None:
        """A key has two underscores for the dot. Choices that do not fit the given keys are dropped."""
        named = {key.replace("__", "."): value for key, value in choices.items()}
        chosen = self._chosen | {key: value for key, value in named.items() if key not in self._fixed}
        with contextlib.suppress(UsageError):
            self._plan, self._chosen = self._planned(chosen), chosen

    @property
    def _model(self) -> Throughput:
        found = self._found
        step = found.step_seconds or 1e-9
        busy = found.step_processor_seconds if self._waits else step
        return Throughput(self._plan, self._costs, self._cores, step, min(step, busy), found.most_at_once)

    @property
    def _waits(self) -> bool:
        """Whether its instances can wait side by side: on threads, or each in a process of its own."""
        alone = self._plan.config.actors.envs_per_actor == 1 and self._found.idles
        return self._plan.mostly_waits or alone

    @property
    def _actors(self) -> int:
        count = self._plan.config.actors.count
        return max(1, self._cores - _LEARNERS_CORES) if count == "auto" else count

    @property
    def _fills_the_cores(self) -> bool:
        """Whether an evaluation takes its time from the actors."""
        return not self._waits and self._actors >= max(2, self._cores - 1)

    @property
    def _most_streams(self) -> int:
        return max(_LEAST_STREAMS, self._plan.config.steps // _LEAST_STEPS_PER_STREAM)

    @property
    def _can_split(self) -> bool:
        """Whether the number of an actor's streams is open."""
        return self._recipe and "actors.envs_per_actor" not in self._fixed

    def _choose_device(self, machine: Machine) -> None:
        plan, on_gpu = self._plan, None
        large, wanted = plan.architecture.large_convolutions, plan.config.learner.gpu
        if machine.may_have_gpu and wanted:
            recipe = self._recipe_for_a_gpu()
            if on_gpu := machine.measure(self._planned(recipe), gpu=True):
                self._costs = on_gpu
                self._set(**recipe)
                if large or "learner.gpu" in self._fixed:
                    return
        # Beside one actor that is quicker than the learner, two cores leave nothing to choose.
        slow = self._model.step_seconds > 2 * plan.config.replay.samples_per_insert * self._costs.sample
        if on_gpu or ("actors.count" not in self._fixed and (slow or machine.cores > _LEARNERS_CORES)):
            on_cpu = machine.measure(plan, gpu=False)
            if on_cpu and not (on_gpu and on_gpu.sample < on_cpu.sample):
                self._costs = on_cpu
                self._set(**{"learner.gpu": False} if on_gpu else {})

    def _recipe_for_a_gpu(self) -> Settings:
        """Memory, games and a warm start keep their own settings, and so does a run that is too small."""
        plan, config = self._plan, self._plan.config
        same_torso = config.warm_start is None or config.network.torso == PIXELS_ON_A_GPU["network.torso"]
        plain = self._recipe and same_torso and not (config.network.memory or plan.spec.game)
        if plain and plan.architecture.large_convolutions:
            with contextlib.suppress(UsageError):
                wanted = self._planned(PIXELS_ON_A_GPU).config
                if wanted.steps >= _LEAST_WARM_UPS * wanted.replay.min_size:
                    return PIXELS_ON_A_GPU
        return {}

    def _choose_instances(self, machine: Machine) -> None:
        """A simulator that waits gets as many as keep the learner busy at twice its usual ratio."""
        config, model = self._plan.config, self._model
        if not (self._plan.mostly_waits and self._found.waits_side_by_side):
            return
        self._set(actors__concurrent=True)
        if self._can_split:
            wanted = model.step_seconds / (2 * config.replay.samples_per_insert * model.learner_seconds)
            room = self._room(machine) / 2 / max(1, self._found.instance_bytes)  # The evaluator has as many.
            most = min(_MOST_INSTANCES, self._most_streams, model.most_at_once, room)
            instances = max(
                config.actors.envs_per_actor, 2 ** int(math.log2(max(1, min(1.4 * wanted, most))))
            )
            self._set(actors__count=math.ceil(instances / _MOST_THREADS))
            self._set(actors__envs_per_actor=min(_MOST_THREADS, math.ceil(instances / self._actors)))

    def _choose_ratio(self, most_actors: int) -> None:
        """A learner that is faster than its simulators spends the surplus on more samples of each step."""
        plan, model = self._plan, self._model
        if (
            not self._recipe
            or plan.spec.game
            or plan.config.network.memory
            or plan.architecture.large_convolutions
        ):
            return

        def surplus(actors: int) -> float:
            """In powers of two, so that the next run is likely to choose the same."""
            ratio = 1 / (model.steps_of_actors(max(1, min(actors, most_actors))) * model.learner_seconds)
            return min(_MOST_SAMPLES_PER_INSERT, 2.0 ** math.floor(math.log2(ratio)))

        batch = plan.config.agent.batch_size
        if "actors.count" in self._fixed or plan.mostly_waits:
            ratio = surplus(self._actors)
        elif self._waits:
            ratio = surplus(_MOST_WAITING_PROCESSES)
        else:
            cores = max(1, self._cores - _LEARNERS_CORES)
            ratio = max(min(_MODEST_RATIO, surplus(cores)), surplus(max(cores, _ACTORS_FOR_A_LEARNER)))
            if ratio <= _MODEST_RATIO and plan.spec.actions.is_table:
                batch = min(batch, _MODEST_BATCH)
        if ratio > plan.config.replay.samples_per_insert:
            self._set(replay__samples_per_insert=ratio, replay__min_size=500, actors__chunk_steps=4)
            self._set(**{"agent.batch_size": batch} if batch < plan.config.agent.batch_size else {})
            self._fill_chunks()

    def _choose_inference(self, machine: Machine) -> None:
        config, costs, model = self._plan.config, self._costs, self._model
        if config.replay.first_priorities == "actor" or config.actors.gpu:
            return
        actors = self._actors if "actors.count" in self._fixed else self._wanted_actors()
        # Each of so many wakes with cold caches, which costs a network more than a socket.
        crowded = actors > 2 * machine.cores
        small, large = (min(actors, self._fitting_actors(machine, central=each)) for each in (True, False))
        crowded |= small > large + 1
        faster = costs.on_gpu and 2 * costs.central_step < costs.local_step > model.actor_seconds / 5
        keeps_up = costs.central_step * model.steps(actors) * _HEADROOM < 1
        self._set(actors__inference="central" if faster or (crowded and keeps_up) else "local")

    def _choose_actors(self, machine: Machine) -> None:
        config = self._plan.config
        fitting = self._fitting_actors(machine, central=config.actors.central)
        usual, most_streams = config.actors.envs_per_actor, self._most_streams
        actors = max(1, min(self._wanted_actors(), fitting, most_streams))
        if actors > 1 and self._can_split and not self._waits and "actors.count" not in self._fixed:
            enough = _STEPS_PER_CALL * usual * self._costs.local_step / self._model.step_seconds
            envs = min(
                usual, math.ceil(max(2, enough, _LEAST_STREAMS / actors)), max(1, most_streams // actors)
            )
            self._set(actors__envs_per_actor=envs)
            self._fill_chunks()
        if not self._found.streams:
            actors = min(actors, max(1, most_streams // self._plan.config.actors.envs_per_actor))
        self._set(actors__count=actors)

    def _wanted_actors(self) -> int:
        model = self._model
        wanted = math.ceil(_HEADROOM * model.most_steps / model.steps_of_actors(1) - 0.4)
        if self._plan.mostly_waits:  # Their instances are chosen, and more actors would only add to them.
            return self._actors
        cores_each = max(1, self._found.step_processor_seconds / model.step_seconds)  # as with subprocesses
        return max(
            1, min(wanted, max(round(self._cores / cores_each), _MOST_WAITING_PROCESSES * self._waits))
        )

    def _share_out_finds(self) -> None:
        """Each shift retires its scouts by its own finds. All together need no more than one would."""
        exploration, shifts = self._plan.config.exploration, self._actors * len(self._plan.shift_sizes)
        if exploration.scout_share and shifts > 1:
            self._set(exploration__scout_finds=math.ceil(exploration.scout_finds / shifts))

    def _choose_shards(self) -> None:
        config, model = self._plan.config, self._model
        load = model.steps(self._actors) * config.replay.samples_per_insert * model.shard_seconds
        fitting = config.replay.capacity // (16 * config.actors.chunk_size + config.replay.min_size)
        self._set(replay__shards=max(1, min(math.ceil(load / _BUSIEST_SHARD), self._cores // 4, fitting)))

    def _choose_evaluation(self, machine: Machine) -> None:
        plan, found = self._plan, self._found
        if self._fills_the_cores and plan.config.stop.target is None and plan.config.eval.time_share:
            self._set(eval__time_share=plan.config.eval.time_share / 2)
        # A rule sees a simulator in another process only through a copy of its observation and its info.
        blind = plan.players["eval.baseline"] is not None and (bool(found.sharing) or not found.picklable)
        if (
            plan.can_spread
            and not blind
            and not plan.mostly_waits
            and self._model.step_seconds > _LEAST_SECONDS_TO_SPREAD
        ):
            fitting = self._fitting_actors(machine, central=plan.config.actors.central) - self._actors
            if (processes := min(self._actors, _MOST_EVALUATING_PROCESSES, fitting)) > 1:
                self._set(eval__processes=processes)

    def _fill_chunks(self) -> None:
        actors = self._plan.config.actors
        self._set(**full_chunks(actors.envs_per_actor, actors.chunk_steps))

    def _room(self, machine: Machine) -> float:
        return _MEMORY_SHARE * machine.memory - _BASE_BYTES - self._plan.replay_bytes

    def _fitting_actors(self, machine: Machine, *, central: bool) -> int:
        found, own = self._found, _WORKER_BYTES + _TENSORFLOW_BYTES * (not central)
        each = found.process_bytes + own + found.instance_bytes * (self._plan.instances_per_actor - 1)
        return int(self._room(machine) / max(1, each))

    def _summary(self, machine: Machine) -> str:
        config, costs, rate = self._plan.config, self._costs, self._model.steps(self._actors)
        seconds = min(config.steps / rate, config.stop.seconds or math.inf)
        basis = "The measured costs" if costs.measured else "The costs of a typical network"
        early = ", or less if it reaches stop.return" * (config.stop.target is not None)
        return (
            f"\nThat is for {machine.cores} core(s){', a GPU' * costs.on_gpu} and "
            f"{size_text(machine.memory)} of free memory. {basis} predict {_rounded(rate)} steps/s, so the "
            f"run will take about {duration(seconds)}{early}."
        )

    def _with_note(self, summary: str) -> Plan:
        plan, seconds = self._plan, self._found.step_seconds
        if not self._chosen or not seconds:
            return plan
        values = flatten(plan.config.to_dict())
        chosen = ", ".join(f"{key}={values[key]}" for key in self._chosen)
        note = f"The simulator makes about {_rounded(1 / seconds)} steps/s: {chosen}.{summary}"
        return plan._replace(notes=(*plan.notes, note), first_evaluation_seconds=self._first_evaluation())

    def _first_evaluation(self) -> float:
        episodes = max(LEAST_ROUND, self._plan.evaluated_instances)
        return self._fills_the_cores * episodes * self._found.longest_episode * self._model.step_seconds


def _rounded(rate: float) -> str:
    return f"{float(f'{rate:.2g}'):,g}"
