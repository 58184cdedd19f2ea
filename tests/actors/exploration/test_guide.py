import numpy as np
import pytest
import rule_envs

from raybow.actors.exploration.guide import Guide
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.loop import EnvironmentLoop
from raybow.actors.policies.rules import Rule, RulePolicy
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.lockstep import Lockstep
from raybow.actors.sources.protocol import Moves
from toolbox import batch_of


class Agent:
    """Plays the cue, or the other action, unless a move is forced."""

    def __init__(self, right):
        self.right, self.forced = right, []

    def act(self, turns, forced):
        cues = turns.steps.observation["observation"][:, 0]
        self.forced.append(np.mean(forced >= 0))
        return Moves.plain(np.where(forced >= 0, forced, cues if self.right else 1 - cues))


def late_play(rule, agent_is_right, progress):
    """The share of forced moves, and the marks for imitation, once both have been compared."""
    source, agent = Lockstep(batch_of(EnvMaker(rule_envs.Coin), range(16))), Agent(agent_is_right)
    guide = RulePolicy(source, lambda: Rule(f"{rule_envs.__file__}:{rule}"))
    schedule = Schedule(np.random.default_rng(0), progress=progress)
    loop = EnvironmentLoop(source, Guide(agent, source, guide, 100_000, schedule))
    marks = [loop.step()[0].guided for _ in range(220)]
    return np.mean(agent.forced[110:]), set(np.ravel(marks[110:]).tolist())


def test_a_guide_that_is_ahead_plays_much_and_its_moves_are_imitated_for_a_limited_time():
    share, marks = late_play("right", False, progress=10_000)
    assert share == pytest.approx(0.9 * 0.75 * (0.4 + 0.6 * 0.55) * 10 / 11, abs=0.08)
    assert marks == {0, 17_000}
    assert late_play("right", False, progress=70_000)[1] == {0, 100_000}


@pytest.mark.parametrize(
    ("rule", "agent_is_right", "progress"), [("wrong", True, 0), ("right", False, 10**5)]
)
def test_a_guide_that_is_behind_or_past_its_steps_plays_no_more(rule, agent_is_right, progress):
    assert late_play(rule, agent_is_right, progress) == (0, {0})
