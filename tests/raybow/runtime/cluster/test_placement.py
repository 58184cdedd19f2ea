import dataclasses
import pickle

import pytest

from raybow.common.errors import UsageError
from raybow.runtime.cluster import shipment
from raybow.runtime.cluster.placement import Node, Placement
from raybow.runtime.roles import WorkerId
from raybow.settings.resolve import resolve
from toolbox import config

GB = 10**9


def node(name, cpus, memory=10, **more):
    return Node(name, name, {"CPU": cpus, "memory": memory * GB, **more}, has_driver=name == "head")


def place(placement, nodes, role, count=1):
    """The names of the nodes that so many workers get, as far as there is room."""
    names = []
    while len(names) < count and (chosen := placement.choose(role, nodes)):
        placement.take(WorkerId(role, len(names), 0), chosen, placement.needs(role, nodes))
        names.append(chosen.name)
    return names


def test_the_learner_takes_the_gpu_the_shards_stay_near_and_the_actors_spread():
    nodes = [node("head", 2), node("gpu", 8, GPU=1), node("big", 4, memory=50)]
    placement = Placement(config(actors__count=20), 4 * GB, cluster=True)
    assert place(placement, nodes, "learner") == ["gpu"]
    assert place(placement, nodes, "replay", 3) == ["gpu", "gpu", "big"]
    actors = place(placement, nodes, "actor", 20)
    assert actors[:5] == ["big", "head", "big", "head", "big"]
    assert actors[5:9] == ["gpu"] * 4  # Its idle cores come next, and only then those that are busy.
    assert len(actors) == 14


def test_inference_and_the_evaluator_share_the_learners_gpu():
    nodes = [node("head", 8), node("gpu", 2, GPU=1)]
    roles = ("learner", "inference", "evaluator")
    placement = Placement(config(actors__inference="central"), GB, cluster=True, on_gpu=roles)
    assert [place(placement, nodes, role) for role in roles] == [["gpu"]] * 3
    assert placement.held(nodes[1])["GPU"] == pytest.approx(0.9999)


def test_a_shard_waits_until_the_learners_node_has_answered():
    nodes = [node("head", 2, memory=50), node("gpu", 8, GPU=1)]
    placement = Placement(config(), GB, cluster=True)
    nodes[1].answered = False
    assert place(placement, nodes, "learner") + place(placement, nodes, "replay") == []
    assert "Not answering so far: gpu" in placement.shortage("replay", nodes)[1]
    nodes[1].answered = True
    assert place(placement, nodes, "learner") + place(placement, nodes, "replay") == ["gpu", "gpu"]


@pytest.mark.parametrize(("cpus", "actors"), [([2], 1), ([8], 5), ([0, 4, 4], 5)])
def test_auto_leaves_the_learner_and_the_shards_their_cores(cpus, actors):
    nodes = [node(name, count) for name, count in zip(("head", "a", "b"), cpus, strict=False)]
    placement = Placement(config(actors__count="auto"), GB, cluster=True)
    homes = place(placement, nodes, "learner") + place(placement, nodes, "replay")
    assert homes == ["head" if cpus[0] else "a"] * 2
    assert len(place(placement, nodes, "actor", 99)) == actors


def test_on_one_machine_any_number_of_actors_share_the_cores():
    placement = Placement(config(actors__count=9, actors__resources={"licence": 1}), 99 * GB, cluster=False)
    nodes = [node("head", 2)]
    place(placement, nodes, "learner")
    assert len(place(placement, nodes, "replay") + place(placement, nodes, "actor", 9)) == 10


def test_shares_of_a_gpu_do_not_span_two_and_an_actor_gives_way_to_the_learner():
    nodes = [node("head", 64, GPU=2)]
    placement = Placement(config(actors__count=99, actors__resources={"GPU": 0.3}), GB, cluster=True)
    assert len(place(placement, nodes, "actor", 99)) == 6
    evicted = []
    while placement.choose("learner", nodes) is None:
        evicted.append(placement.to_evict("learner", nodes))
        placement.release(evicted[-1])
    assert [worker_id.number for worker_id in evicted] == [5, 4, 3]
    assert placement.to_evict("actor", nodes) is None


def test_large_shares_take_a_device_each_and_a_refused_nodes_gpu_does_not_count():
    nodes = [node("head", 64, GPU=2)]
    placement = Placement(config(actors__count=9, actors__resources={"GPU": 0.6}), GB, cluster=True)
    assert len(place(placement, nodes, "actor", 9)) == 2
    nodes[0].refused = True
    assert placement.needs("learner", nodes) == {}


def test_what_others_have_taken_is_not_free_and_a_lack_has_both_figures():
    nodes = [node("head", 4, memory=10)]
    nodes[0].others = {"memory": 7 * GB}
    placement = Placement(config(), 4 * GB, cluster=True)
    place(placement, nodes, "learner")
    assert placement.choose("replay", nodes) is None
    cause, fix = placement.shortage("replay", nodes)
    assert (
        cause == "it needs 4.0 GB of memory on one node, and the most that one has free is 3.0 GB of memory"
    )
    assert "replay.capacity" in fix


def test_a_shipment_has_the_neighbours_and_nothing_private_or_bulky(tmp_path):
    wanted = ["sim.py", "maps/one.txt", "bin/engine"]
    others = [".env", ".git/HEAD", "venv/pyvenv.cfg", "runs/a/metrics.jsonl", "__pycache__/sim.pyc"]
    for name in wanted + others:
        (tmp_path / "sim" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sim" / name).write_text(name)
    (tmp_path / "sim/bin/engine").chmod(0o755)
    packed = shipment.pack([tmp_path / "sim"])
    root = shipment.unpack(packed, tmp_path)
    assert shipment.unpack(packed, tmp_path) == root
    copy = shipment.below(root, tmp_path / "sim")
    assert sorted(file.read_text() for file in copy.rglob("*") if file.is_file()) == sorted(wanted)
    assert (copy / "bin/engine").stat().st_mode & 0o100

    with (tmp_path / "sim/maps/world.bin").open("wb") as file:
        file.truncate(shipment.MOST_BYTES)
    with pytest.raises(UsageError, match=r"too large .*world\.bin.*cluster\.ship_files"):
        shipment.pack([tmp_path / "sim"])
    with pytest.raises(UsageError, match="a folder of its own"):
        shipment.pack([shipment.Path.home()])


def test_a_worker_loads_the_copy_also_by_a_path_that_leads_upward(tmp_path, monkeypatch):
    for folder in ("work", "sim"):
        (tmp_path / folder).mkdir()
    (tmp_path / "sim/upward.py").write_text("from toy_envs import Signpost")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr("sys.path", list(shipment.sys.path))
    plan = resolve(None, "../sim/upward.py:Signpost", {})
    folders = shipment.folders_of(plan)
    root = shipment.unpack(shipment.pack(folders), tmp_path)
    moved = shipment.load_plan(pickle.dumps(plan), folders, tmp_path / "work", root).maker
    assert moved.id == f"{root}{tmp_path}/sim/upward.py:Signpost"
    assert moved.make(0).reset().observation == 0


def test_only_code_that_is_not_installed_is_shipped():
    import gymnasium

    import toy_envs

    support = shipment.Path(toy_envs.__file__).parent
    for env, folders in [
        ("CartPole-v1", []),
        (gymnasium.envs.registration.load_env_creator(gymnasium.spec("CartPole-v1").entry_point), []),
        (toy_envs.Signpost, [support]),
        (f"{support}/toy_envs.py:Signpost", [support]),
    ]:
        assert shipment.folders_of(resolve(None, env, {})) == folders


def test_the_code_behind_a_registered_id_is_shipped():
    import gymnasium
    from gymnasium.envs.registration import EnvSpec, WrapperSpec

    from toy_envs import Signpost

    plan, cartpole = resolve(None, "CartPole-v1", {}), gymnasium.spec("CartPole-v1").entry_point
    support = shipment.Path(shipment.sys.modules["toy_envs"].__file__).parent
    for parts, folders in [
        ({"entry_point": Signpost}, [support]),
        ({"entry_point": "toy_envs:Signpost"}, [support]),
        ({"entry_point": cartpole, "additional_wrappers": (WrapperSpec("W", "toy_envs:W", {}),)}, [support]),
        ({"entry_point": cartpole, "vector_entry_point": Signpost}, [support]),
        ({"entry_point": cartpole, "vector_entry_point": "not_loaded:Vector"}, []),
    ]:
        source = dataclasses.replace(plan.maker, registration=EnvSpec("Mine-v0", **parts))
        assert shipment.folders_of(plan._replace(maker=source)) == folders
