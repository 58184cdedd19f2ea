import subprocess
import sys

import cloudpickle
import gymnasium
import numpy as np
import pytest

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.errors import UsageError
from raybow.common.utils.user_code import absolute_reference
from toolbox import batch_of, probe

WORLD = """
import dm_env, gymnasium
from dm_env import specs
from gymnasium.envs.classic_control import CartPoleEnv

class World(dm_env.Environment):
    def __init__(self, seed, size=1):
        self.seed, self.size = seed, size
    def reset(self):
        return dm_env.restart([0.0] * self.size)
    def step(self, action):
        return dm_env.termination(1.0, [0.0] * self.size)
    def observation_spec(self):
        return specs.Array((self.size,), float)
    def action_spec(self):
        return specs.DiscreteArray(2)

class WrongShape(World):
    def reset(self):
        return dm_env.restart([0.0, 0.0])

class NotANumber(World):
    def reset(self):
        return dm_env.restart([float("nan")])

class BadReset(World):
    def reset(self):
        raise OSError("no licence")

class TwoRewards(World):
    def reward_spec(self):
        return specs.Array((2,), float)

class BadSpec(World):
    def action_spec(self):
        return self.missing

def raises():
    return {}["key"]

def forgets():
    World(0)

instance = World(0)
"""


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    (tmp_path / "world.py").write_text(WORLD)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("reference", ["world.py:World", "world:World"])
def test_a_factory_gets_its_kwargs_and_a_seed_of_31_bits(in_project, reference):
    env = EnvMaker(reference, {"size": 3}).make(2**40 + 2**31 + 5)
    assert (env.seed, env.size) == (5, 3)


def test_a_callable_crosses_processes():
    source = EnvMaker(lambda limit: gymnasium.make("CartPole-v1", max_episode_steps=limit), {"limit": 1})
    env = cloudpickle.loads(cloudpickle.dumps(source)).make(0)
    env.reset()
    assert env.step(0).last()


def test_a_module_may_register_a_gymnasium_id(tmp_path, monkeypatch):
    (tmp_path / "my_poles.py").write_text(
        "import gymnasium\n"
        "from gymnasium.envs.classic_control import CartPoleEnv as Pole\n"
        "gymnasium.register('mine/Pole-v0', 'my_poles:Pole')"
    )
    monkeypatch.chdir(tmp_path)
    reference = absolute_reference("my_poles:mine/Pole-v0")
    monkeypatch.chdir("/")
    assert probe(EnvMaker(reference)) == probe(EnvMaker("CartPole-v1"))


def test_kwargs_reach_gymnasium():
    spec = probe(EnvMaker("FrozenLake-v1", {"map_name": "8x8", "max_episode_steps": 5}))
    assert spec.entries[0].bounds == (0, 63)


@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "MinAtar/Asterix-v0", "bsuite:catch/0", "bsuite:memory_len/0"]
)
def test_each_seed_has_a_stream_of_its_own_and_the_same_next_time(env_id):
    def play():
        batch = batch_of(EnvMaker(env_id), range(8))
        steps = [batch.reset()] + [batch.step(np.zeros(8, int)) for _ in range(100)]
        return [
            b"".join(step.observation["observation"][row].tobytes() for step in steps) for row in range(8)
        ]

    streams = play()
    assert len(set(streams)) == 8
    assert play() == streams


def test_bsuite_instances_share_their_task():
    def pays(seed):
        env = EnvMaker("bsuite:bandit/3").make(seed)
        return [env.reset() and env.step(action).reward for action in range(11)]

    assert pays(1) == pays(2)


def test_minatar_has_bool_grids():
    (entry,) = probe(EnvMaker("MinAtar/Breakout-v0")).entries
    assert (entry.shape, entry.dtype) == ((10, 10, 4), "bool")


def test_the_libraries_are_quiet_and_nothing_heavy_is_imported():
    code = """if True:
        import sys
        from raybow.actors.sources.envs import check, env_maker, survey
        assert "gymnasium" not in sys.modules
        for env_id in ("MinAtar/Breakout-v0", "ALE/Pong-v5", "bsuite:catch/0"):
            next(survey.survey(env_maker.EnvMaker(env_id)))
        assert not {"tensorflow", "ray", "matplotlib", "seaborn"} & set(sys.modules)
        assert sys.modules["minatar.environment"].colors.to_hex("red") == "#ff0000"
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("Pong-v5", {}, "Did you mean 'ALE/Pong-v5'"),
        ("ALE/Pnog-v5", {}, "Did you mean 'ALE/Pong-v5'"),
        ("PongNoFrameskip-v4", {}, "Use ALE/Pong-v5"),
        ("MinAtar/Brekout-v0", {}, "Did you mean 'MinAtar/Breakout-v0'"),
        ("bsuite:catch", {}, "Did you mean 'catch/0'"),
        ("", {}, "Give a Gymnasium or PettingZoo id"),
        ("FrozenLake-v1", {"slippery": False}, "Did you mean 'is_slippery'"),
        ("FrozenLake-v1", {"map_name": "3x3"}, "KeyError: '3x3'"),
        ("world.py", {}, "world.py:make"),
        ("world.py:World", {"sise": 2}, "Did you mean 'size'"),
        ("world.py:World", {"seed": 2}, "use --seed"),
        ("world.py:raises", {}, r"(?s)world.py\", line \d+, in raises.*KeyError"),
        ("world.py:forgets", {}, "returned None"),
        ("world.py:instance", {}, "Name a class or function"),
        ("world.py:WrongShape", {}, r"shape \(2,\), but its spec says \(1,\)"),
        ("world.py:NotANumber", {}, "'observation' holds NaN"),
        ("world.py:BadReset", {}, "OSError: no licence"),
        ("world.py:TwoRewards", {}, "reward must be one number"),
        ("world.py:BadSpec", {}, "(?s)in action_spec.*AttributeError"),
    ],
)
def test_probe_names_the_mistake(in_project, env_id, kwargs, message):
    with pytest.raises(UsageError, match=message) as raised:
        probe(EnvMaker(env_id, kwargs))
    assert "actors/sources/envs/" not in str(raised.value)


@pytest.mark.parametrize(
    ("env_id", "module", "extra"),
    [
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("MinAtar/Other-v0", "minatar.gym", "minatar"),
        ("bsuite:catch/0", "bsuite.bsuite", "bsuite"),
        ("LunarLander-v3", "Box2D", "box2d"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, env_id, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf'pip install "\.\[{extra}\]"'):
        probe(EnvMaker(env_id))


@pytest.mark.parametrize("env_id", ["Unversioned", "mine/Unversioned"])
def test_a_module_may_register_an_id_without_a_version(tmp_path, env_id):
    file = tmp_path / "registers.py"
    file.write_text(f"import gymnasium\ngymnasium.register({env_id!r}, 'toy_envs:Signpost')")
    assert probe(EnvMaker(f"{file}:{env_id}")).actions.count == 2
