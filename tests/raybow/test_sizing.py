"""What a run chooses for machines and simulators whose costs are made up, and what it really measures."""

import dataclasses
import math
import threading
import time
from collections import deque

import pytest

from raybow import api
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.survey import survey
from raybow.settings import resolve as resolving
from raybow.settings.keys import flatten
from raybow.settings.machine import Costs, Machine
from raybow.settings.resolve import resolve
from toolbox import SMALL, toy, untrained_run
from toy_envs import Screen, Signpost

GB = 10**9
SMALL_ON_A_CPU = Costs(1e-5, 1.5e-5, 2e-5, 5e-6)
LARGE_ON_A_CPU = Costs(3e-4, 2e-3, 6e-4, 5e-4)
LARGE_ON_A_GPU = Costs(3e-5, 3e-5, 4e-3, 4e-5, on_gpu=True)


@dataclasses.dataclass(frozen=True)
class MadeUp(Machine):
    cpu: Costs = SMALL_ON_A_CPU
    gpu: Costs | None = None
    measured: list = dataclasses.field(default_factory=list)

    def measure(self, plan, *, gpu):
        self.measured.append(gpu)
        return self.gpu if gpu else self.cpu


@pytest.fixture
def sized(monkeypatch):
    """Gives the settings for a simulator whose step takes so many `busy` and `idle` seconds."""

    def run(machine, busy, idle=0.0, env=Signpost, given=None, preset=None, **seen):
        def surveyed(maker, *_, **__):
            found = deque(survey(maker, in_pairs=False), maxlen=1)[0]
            times = {"step_seconds": busy + idle, "step_processor_seconds": busy, "process_bytes": GB // 10}
            return maker, dataclasses.replace(found, **times | {"waits_side_by_side": idle > 0} | seen)

        monkeypatch.setattr(resolving, "surveyed", surveyed)
        plan = resolve(preset, env, given or {}, processes="many", machine=machine)
        return flatten(plan.config.to_dict()) | {"plan": plan}

    return run


@pytest.mark.parametrize("cores", [2, 16])
def test_a_slow_simulator_gets_every_core_for_acting_and_for_evaluation(sized, cores):
    run = sized(MadeUp(cores, 64 * GB), 0.01)
    assert (run["actors.count"], run["eval.processes"], run["actors.inference"]) == (cores, cores, "local")
    assert run["replay.samples_per_insert"] == 32
    assert run["plan"].evaluated_instances == max(8, cores)
    assert run["plan"].first_evaluation_seconds == pytest.approx(max(8, cores) * 10 * 0.01)
    note = run["plan"].notes[-1]
    assert f"actors.count={cores}" in note
    assert "will take about 0:" in note
    assert not run["cluster.autoscale"]


def test_a_quick_simulator_on_two_cores_keeps_one_actor_and_waits_for_no_measurement(sized):
    machine = MadeUp(2, 16 * GB)
    run = sized(machine, 2e-5)
    assert (run["actors.count"], run["replay.samples_per_insert"], machine.measured) == (1, 16, [])
    assert "typical network" in run["plan"].notes[-1]


def test_a_learner_with_time_to_spare_takes_more_samples(sized):
    ratios = [sized(MadeUp(4, 16 * GB), busy)["replay.samples_per_insert"] for busy in (1e-4, 3e-3, 0.1)]
    assert ratios == [16, 32, 128]


def test_a_simulator_that_waits_gets_as_many_instances_as_help(sized):
    def instances(idle, **seen):
        run = sized(MadeUp(2, 16 * GB), 1e-5, idle, **seen)
        assert run["actors.concurrent"] is True
        assert run["plan"].evaluated_instances == run["actors.envs_per_actor"]
        return run["actors.count"] * run["actors.envs_per_actor"]

    assert [instances(idle) for idle in (0.002, 0.02, 0.2)] == [16, 32, 128]
    assert instances(0.2, most_at_once=5) == 16
    assert instances(0.2, instance_bytes=GB // 10) == 32


def test_one_that_waits_and_needs_a_process_of_its_own_gets_many_small_actors(sized):
    run = sized(MadeUp(2, 16 * GB), 1e-5, 0.05, sharing="it is a global", waits_side_by_side=False)
    assert (run["actors.count"], run["actors.envs_per_actor"], run["actors.inference"]) == (32, 1, "central")
    assert run["plan"].evaluated_instances == run["plan"].evaluating_processes == 16


def test_a_simulator_that_uses_several_cores_itself_gets_fewer_actors(sized):
    assert sized(MadeUp(16, 64 * GB), 0.01, step_processor_seconds=0.04)["actors.count"] == 4


def test_memory_limits_the_actors_and_the_replay(sized):
    roomy, tight = (sized(MadeUp(64, size * GB), 0.01, process_bytes=GB) for size in (512, 12))
    assert (roomy["actors.count"], tight["actors.count"], tight["eval.processes"]) == (64, 6, 1)
    pixels = [
        sized(MadeUp(2, GB, total_memory=size * GB), 1e-4, env=Screen)["plan"].replay_bytes
        for size in (1, 64)
    ]
    assert pixels[0] < 0.4 * GB
    assert pixels[0] < pixels[1]


@pytest.mark.parametrize(("sample", "wanted"), [(2e-5, False), (2e-6, "auto")])
def test_a_small_network_stays_on_the_cpu_if_that_is_faster(sized, sample, wanted):
    run = sized(MadeUp(16, 64 * GB, True, gpu=Costs(sample, sample, 2e-5, 2e-5, on_gpu=True)), 2e-5)
    assert (run["learner.gpu"], run["actors.inference"]) == (wanted, "local")


def test_images_on_a_gpu_get_its_recipe_and_central_inference(sized):
    run = sized(MadeUp(16, 64 * GB, True, cpu=LARGE_ON_A_CPU, gpu=LARGE_ON_A_GPU), 5e-4, env=Screen)
    assert (run["actors.inference"], run["agent.batch_size"], run["network.torso"]) == ("central", 256, "btr")
    assert 4 < run["actors.count"] < 16
    assert run["learner.gpu"] == "auto"  # So it resumes on a CPU.
    assert run["plan"].roles_on_gpu == ("learner", "inference", "evaluator")
    unusable = sized(MadeUp(16, 64 * GB, True, cpu=LARGE_ON_A_CPU), 5e-4, env=Screen)
    assert (unusable["actors.inference"], unusable["agent.batch_size"]) == ("local", 32)


@pytest.mark.parametrize("given", [{"network.memory": 8}, {"replay.capacity": 30_000}, {"steps": 30_000}])
def test_the_recipe_for_a_gpu_leaves_memory_and_small_runs_alone(sized, given):
    run = sized(MadeUp(16, 64 * GB, True, gpu=LARGE_ON_A_GPU), 5e-4, env=Screen, given=given)
    assert (run["network.torso"], run["replay.min_size"] < 10_000) == ("auto", True)


def test_a_warm_start_has_the_torso_that_a_gpu_gave_its_run(sized, tmp_path):
    given = {"warm_start": str(untrained_run(tmp_path / "run", Screen, {"network.torso": "btr"}))}
    assert sized(MadeUp(2, 16 * GB), 5e-4, env=Screen, given=given)["network.torso"] == "btr"


def test_a_short_run_has_few_streams_so_that_their_episodes_end(sized):
    run = sized(MadeUp(64, 512 * GB), 0.05, given={"steps": 10_000})
    assert (run["actors.count"], run["actors.envs_per_actor"]) == (16, 1)


def test_instances_that_the_user_has_counted_out_are_not_multiplied(sized):
    given = {"actors.envs_per_actor": 1}
    run = sized(MadeUp(16, 64 * GB), 1e-5, 0.05, given=given, takes_index=True, waits_side_by_side=False)
    assert (run["actors.count"], run["eval.processes"]) == (1, 1)


def test_a_lone_actor_on_a_full_machine_keeps_its_environments(sized):
    run = sized(MadeUp(16, 2 * GB), 0.005)
    assert (run["actors.count"], run["actors.envs_per_actor"], run["actors.inference"]) == (1, 16, "local")


def test_given_keys_and_a_presets_learning_win(sized):
    machine = MadeUp(16, 64 * GB, True, cpu=LARGE_ON_A_CPU, gpu=LARGE_ON_A_GPU)
    given = {"actors.count": 3, "actors.inference": "local", "agent.batch_size": 16, "replay.shards": 5}
    assert given.items() <= sized(machine, 5e-4, env=Screen, given=given).items()
    run = sized(machine, 5e-4, env=Screen, preset="atari", given={"actors.inference": "auto"})
    assert (run["agent.batch_size"], run["network.torso"], run["actors.inference"]) == (
        32,
        "nature",
        "central",
    )
    assert sized(machine, 5e-4, env=Screen, preset="apex")["actors.inference"] == "local"


def test_a_rule_that_may_look_into_the_simulator_keeps_it_in_the_evaluators_process(sized):
    given = {"eval.baseline": toy("always_left")}
    runs = [sized(MadeUp(4, 16 * GB), 0.01, given=given, picklable=each) for each in (True, False)]
    assert [run["eval.processes"] for run in runs] == [4, 1]


def test_inline_measures_nothing_and_a_cluster_is_not_sized_for_the_drivers_machine(monkeypatch):
    monkeypatch.setattr(Machine, "here", lambda: pytest.fail("the machine was looked at"))
    for where in ({"inline": True, "address": None}, {"inline": False, "address": "auto"}):
        actors = api.plan_run(None, toy("Signpost"), {}, **where).config.actors
        assert (actors.count, actors.inference) == (1, "local")


def test_the_costs_are_measured_in_another_process_which_finds_that_there_is_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    plan, machine = resolve(None, Signpost, SMALL), Machine.here()
    costs = machine.measure(plan, gpu=False)
    assert all(0 < seconds < math.inf for seconds in costs[:4])
    assert (costs.measured, costs.on_gpu) == (True, False)
    assert machine.measure(plan, gpu=True) is None


@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_a_crowd_shows_whether_instances_wait_side_by_side(one_at_a_time):
    server = threading.Semaphore(1 if one_at_a_time else 100)

    class Client(Signpost):
        def step(self, action):
            with server:
                time.sleep(0.1)
            return super().step(action)

    *_, found = survey(EnvMaker(Client), seconds=0, crowd=8)
    assert found.idles
    assert found.waits_side_by_side != one_at_a_time
