import json
import subprocess
import sys

import av
import game_envs
import numpy as np
import onnxruntime
import pytest
from game_envs import Crew, Duel, Gamble, Nim, Posts, Race, Relay, Secret

import raybow
from raybow.store.run_directory import RunDirectory
from raybow.summaries import score_text
from toolbox import ROOT, SMALL, Command, flags, metrics, untrained_run

ENVS = game_envs.__file__
BRIEF = SMALL | {
    "actors.chunk_steps": 8,
    "eval.period_steps": 1_000,
    "eval.episodes": 16,
    "replay.samples_per_insert": 8.0,
}


@pytest.mark.manual
def test_a_game_from_the_command_line_to_its_results(tmp_path):
    run, rule = tmp_path / "run", f"{ENVS}:perfect_nim"
    settings = flags(BRIEF | {"eval.opponent": rule})
    with Command(run, "train", "--env", f"{ENVS}:Nim", "--steps", 8_000, "--out", run, *settings) as command:
        assert command.end() == 0
    assert "game.kind=minimax" in command.output
    rows = metrics(run, "eval")
    assert rows[0]["rating"] == 0 and (rows[-1]["wins"], rows[-1]["draws"], rows[-1]["losses"]) == (8, 0, 8)
    assert "Rating, in Elo points" in raybow.report(run).read_text()

    policy = raybow.load_policy(run)
    for left in range(3, 11):
        values = policy.q_values(left, [1, 1, 1], agent="first" if left > 8 else "second")
        assert values == pytest.approx([1 if (left - taken) % 4 == 0 else -1 for taken in (1, 2, 3)], abs=0.3)
    for agent, words in {None: "Name its seat", "frist": "no seat 'frist'. Did you mean 'first'"}.items():
        with pytest.raises(raybow.UsageError, match=words):
            policy.act(5, agent=agent)

    score = raybow.evaluate(run, episodes=7, opponent=run, video=tmp_path / "game.gif")
    assert (score.wins, score.draws, score.losses, score.seats["second"].losses) == (4, 0, 3, 3)
    assert "4 wins, 0 draws, 0 losses, mean return 1" in score_text(score, None)
    with av.open(tmp_path / "game.gif") as film:
        assert sum(1 for _ in film.decode()) == 6


def test_an_opponent_that_does_not_fit_is_refused(tmp_path):
    run = untrained_run(tmp_path / "run", f"{ENVS}:Nim", SMALL)
    (tmp_path / "rules.py").write_text(
        "def greedy(left): return 3\ndef wild(left): return 4\ndef fails(left, info): return info['hint']\n"
    )
    refusals = {
        untrained_run(
            tmp_path / "larger", lambda: Nim(12), SMALL
        ): "'observation' differs from that of the opp",
        untrained_run(tmp_path / "alone", "CartPole-v1", SMALL): "seats differ from those of the opponent",
        f"{tmp_path}/rules.py:greedy": "played 3, which the mask of",
        f"{tmp_path}/rules.py:wild": r"played 4, but the actions of \w+ are: action: int64 \(\) in 1..3",
        f"{tmp_path}/rules.py:fails": r"(?s)rules.py.*line 3.*KeyError: 'hint'",
    }
    for opponent, words in refusals.items():
        with pytest.raises(raybow.UsageError, match=words):
            raybow.evaluate(run, episodes=2, opponent=opponent, overrides={"env.kwargs": {"stones": 10}})


def test_a_team_is_scored_by_the_mean_of_its_seats(tmp_path):
    run = untrained_run(tmp_path, f"{ENVS}:Relay", SMALL)
    assert raybow.evaluate(run, episodes=3).returns == pytest.approx([25 / 3] * 3)
    score = raybow.evaluate(run, episodes=4, opponent="random")
    assert (score.returns, score.wins) == ([1, 8, 16, 1], None)

    class Short(Relay):
        """Every other episode ends before `late` joins."""

        short = False

        def move(self, seat, action):
            self.short ^= not self.time
            return ((3, 5, 0), None) if self.short else super().move(seat, action)

    assert raybow.evaluate(run, episodes=6, env=Short).returns == [4] * 6


def test_eval_lets_a_side_play_a_side(tmp_path):
    run = untrained_run(tmp_path, f"{ENVS}:Doubles", SMALL | {"agent.head": "scalar"}, favourite=2)
    score = raybow.evaluate(run, episodes=200)
    assert list(score.seats) == ["north and south", "east and west"]
    assert score.mean == pytest.approx(4 * 2 * 2 / 3, abs=0.3)


def test_a_guided_race_that_random_play_never_wins_turns_out_to_have_rivals(tmp_path):
    rule = f"{ENVS}:the_cue"
    settings = BRIEF | {"guide.policy": rule, "eval.baseline": rule, "agent.head": "scalar"}
    run = raybow.train(env=Race, steps=6_000, out=tmp_path, inline=True, overrides=settings)
    config = RunDirectory(tmp_path).read_config()
    assert (config.game.kind, config.game.guessed, config.eval.opponent) == ("rivals", False, "random")
    assert "game.kind=team" in (tmp_path / "logs/run.log").read_text()
    assert run.final["mean"] == run.final["baseline"]["mean"] == 1
    assert run.env_steps == pytest.approx(6_000, abs=16)


def test_an_export_serves_each_seat_as_its_description_says(tmp_path):
    run = untrained_run(tmp_path / "run", Crew, SMALL)
    exported = raybow.export(run, "onnx", tmp_path / "crew.onnx")
    description, session = (
        json.loads(exported.description.read_text()),
        onnxruntime.InferenceSession(exported.path),
    )
    env, policy, described = Crew(), raybow.load_policy(run), description["inputs"]
    for agent, observation in env.reset(seed=0)[0].items():
        seat = description["seats"][agent]
        inputs = {name: np.zeros([1, *each["shape"][1:]], each["dtype"]) for name, each in described.items()}
        inputs["seat"][0], mask = seat["number"], np.array(seat["action_mask"], bool)
        for name in seat["inputs"]:
            path = described[name]["path_in_observation"]
            inputs[name][0] = observation[path[0]] if path else observation
        if agent == "gunner":
            mask &= observation["action_mask"] > 0
        values, action = session.run(None, inputs | {"action_mask": mask[None]})
        own = seat["actions"][int(action[0, 0])] if "actions" in seat else action[0, 1:]
        assert own == policy.act(observation, agent=agent)
        assert values[0, slice(*seat["q_values"])] == pytest.approx(
            policy.q_values(observation, agent=agent), abs=1e-3
        )


@pytest.mark.manual
def test_a_person_plays_a_policy_in_the_terminal(tmp_path):
    run = untrained_run(tmp_path, "classic/connect_four_v3", SMALL)
    command, typed = (
        [sys.executable, ROOT / "examples/connect_four.py", run],
        "x\n" + "1\n2\n3\n4\n5\n6\n7\n" * 21,
    )
    output = subprocess.run(command, input=typed, capture_output=True, text=True, check=True).stdout
    assert "Choose one of 1, 2, 3" in output and output.endswith(("You win.\n", "You lose.\n", "A draw.\n"))


def learnt(tmp_path, env, steps, settings=None):
    overrides = BRIEF | {"eval.period_steps": 4_000, "replay.capacity": steps} | (settings or {})
    raybow.train(env=env, steps=steps, out=tmp_path, inline=True, progress=False, overrides=overrides)
    return raybow.load_policy(tmp_path, "latest")


@pytest.mark.learning
@pytest.mark.parametrize(("game", "steps"), [(Duel, 8_000), (Gamble, 24_000)])
def test_values_with_a_double_move_and_pay_on_the_other_s_turn(tmp_path, game, steps):
    policy = learnt(tmp_path, game, steps, {"exploration.epsilon_end": 0.4})
    for state, (seat, *_) in enumerate(game.STATES):
        values = policy.q_values(state, agent=game.possible_agents[seat])
        assert values == pytest.approx(game.values(state)[:, seat], rel=0.05)


@pytest.mark.learning
def test_each_seat_has_a_memory_of_its_own(tmp_path):
    policy = learnt(
        tmp_path, Secret, 10_000, {"network.memory": 16, "agent.batch_size": 8, "actors.chunk_steps": 8}
    )
    assert raybow.evaluate(tmp_path, episodes=40, checkpoint="latest", env=Secret).seats["first"].wins == 20
    for card in (0, 1):
        policy.reset()
        for observation, agent in ((1 + card, "first"), (0, "second"), (0, "first"), (0, "second")):
            policy.act(observation, agent=agent)
        assert policy.act(0, agent="first") == card


@pytest.mark.learning
@pytest.mark.parametrize(("team", "steps", "least"), [(Posts, 15_000, 4), (Crew, 15_000, 3.8)])
def test_a_team_cooperates(tmp_path, team, steps, least):
    settings = {"exploration.decay_steps": 6_000, "agent.discount": 0.5, "network.hidden": [128, 128]}
    learnt(tmp_path, team, steps, settings)
    assert raybow.evaluate(tmp_path, episodes=30, env=team).mean >= least
