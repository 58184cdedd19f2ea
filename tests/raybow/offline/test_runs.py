import json
import shutil

import duckdb
import numpy as np
import onnxruntime
import pytest

import logged
import raybow
from logged import Plant, rows, write
from raybow.actors.calls.request import Request
from raybow.results.loading import build_network
from raybow.results.serving import PolicyDesk
from raybow.store.policies import read_policy
from raybow.store.run_directory import RunDirectory
from toolbox import metrics

PLANT, RULE = f"{logged.__file__}:Plant", f"{logged.__file__}:careful"
QUICK = {"agent.discount": 0.5, "network.hidden": [32]}


@pytest.fixture(autouse=True, scope="module")
def short_estimates():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raybow.offline.estimate._LEAST_STEPS", 8_000)
        yield


def learnt(folder, log, steps=20_000, env=None, **settings):
    return raybow.train(
        data=log,
        env=env,
        out=folder / "run",
        steps=steps,
        inline=True,
        progress=False,
        overrides=QUICK | settings,
    )


def test_from_a_noisy_log_to_a_better_policy_in_use(tmp_path, raybow_command):
    records = list(rows(3_000))
    log = write(tmp_path / "log.csv", records)
    run = learnt(tmp_path, log)
    final, policy = run.final, raybow.load_policy(run.directory)
    assert final["logged"]["mean"] == pytest.approx(sum(row["reward"] for row in records) / 3_000)
    assert (final["verdict"], final["episodes"]) == ("gain", 600)
    # One run cannot show that an interval holds in 95%. benchmarks/logs.py counts that.
    assert final["mean"] == pytest.approx(Plant.BEST, abs=0.7) and np.ptp(final["interval"]) < 3

    def asked(load):
        return {"<b>load</b>": load, "shift": "Night"}

    assert [policy.act(asked(load), [1, 1, load > 0.9]) for load in (0.2, 0.75, 0.95)] == [
        "Eco",
        "Rush",
        "Stop",
    ]
    row = asked(0.95) | {"action_mask_Eco": 1, "action_mask_Rush": 1, "action_mask_Stop": 0}
    assert policy.act(row) == "Rush"
    with pytest.raises(raybow.UsageError, match="only day, night"):
        policy.act(row | {"shift": "dawn"})
    desk = PolicyDesk(build_network(read_policy(RunDirectory(run.directory), "best"), None), None, 1)
    (answer,) = desk.answer([desk.accept(Request(observation=row), 0)])
    assert json.loads(answer.model_dump_json())["action"] == "Rush"

    exported = raybow.export(run.directory, "onnx", tmp_path / "policy.onnx")
    description = json.loads(exported.description.read_text())
    values = [0.95], [description["inputs"]["shift"]["words"].index("night")], [[1, 1, 1]]
    inputs = {
        name: np.array(x, each["dtype"])
        for (name, each), x in zip(description["inputs"].items(), values, strict=True)
    }
    assert (
        description["choices"]["action"][onnxruntime.InferenceSession(exported.path).run(None, inputs)[1][0]]
        == "Stop"
    )

    page = raybow.report(run.directory).read_text()
    assert (
        "Where does it differ?" in page and "&lt;b&gt;load&lt;/b&gt; &gt; " in page and "<b>load" not in page
    )

    # Under other names and beside another column, still only the episodes that the run held out count.
    other = write(
        tmp_path / "other.csv", (row | {"episode": f"e{999 - row['episode']}", "new": 1} for row in records)
    )
    status, output = raybow_command("eval", run.directory, "--data", other, "--json")
    again = json.loads(output)
    assert (status, again["episodes"]) == (0, 600)
    assert again["logged"]["mean"] == pytest.approx(final["logged"]["mean"])
    assert again["mean"] == pytest.approx(Plant.BEST, abs=0.7)


@pytest.mark.learning
def test_a_controller_that_never_varied_is_copied_and_no_gain_is_claimed(tmp_path, raybow_command):
    assert (
        raybow_command("record", PLANT, "--policy", RULE, "--episodes", 400, "--out", "log.parquet")[0] == 0
    )
    run = learnt(tmp_path, tmp_path / "log.parquet")
    assert run.final["verdict"] == "never varied"
    assert run.final["departures"]["share"] < 0.03
    score = raybow.evaluate(run.directory, env=PLANT, baseline=RULE)
    assert abs(score.baseline.difference) < 0.1
    assert run.final["mean"] == pytest.approx(score.mean, abs=0.3)
    raybow_command("record", PLANT, "--policy", RULE, "--seed", 1, "--noise", 0.5, "--out", "new.csv")
    by_a_new_log = raybow.estimate(run.directory, tmp_path / "new.csv")
    assert by_a_new_log.episodes == 100 and by_a_new_log.seen > 0.95
    assert by_a_new_log.mean == pytest.approx(score.mean, abs=0.3)


@pytest.mark.learning
def test_set_points_and_floats_are_learnt_with_memory_and_get_no_claim(tmp_path):
    """The second row pays for the number that the first has shown."""
    rng, records = np.random.default_rng(0), []
    for episode, cue in enumerate(rng.choice([-0.5, 0.5], 3_000)):
        for step in range(2):
            heat, fan = rng.uniform(-1, 1), rng.choice([0, 50])
            row = {"episode": episode, "cue": cue * (1 - step), "action_heat": heat, "action_fan": fan}
            records.append(row | {"reward": step * (fan / 50 - abs(heat - cue)), "terminated": step})
    run = learnt(tmp_path, write(tmp_path / "log.csv", records), 60_000, **{"network.memory": 16})
    assert run.final["verdict"] == "needs memory"
    policy = raybow.load_policy(run.directory)
    for cue in (-0.5, 0.5):
        policy.reset()
        policy.act({"cue": cue})
        assert policy.act({"cue": 0}) == {"heat": pytest.approx(cue, abs=0.21), "fan": 50}


def test_a_recorded_log_holds_what_was_played_and_replaces_nothing(tmp_path, raybow_command):
    words = "record", PLANT, "--policy", RULE, "--episodes", 11, "--out", "log.csv"
    assert raybow_command(*words)[0] == 0
    log = duckdb.read_csv(str(tmp_path / "log.csv"))
    assert log.columns == [
        "episode",
        "load",
        *(f"action_mask[{n}]" for n in range(3)),
        "action",
        "reward",
        "terminated",
        "truncated",
    ]
    episode, load, _, _, third, action, reward, terminated, truncated = log.fetchnumpy().values()
    assert episode.tolist() == np.repeat(range(11), 10).tolist()
    assert (action == (load > 0.8)).all() and (third == (load > 0.9)).all()
    assert np.abs(reward - np.where(action, load, 0.5)).max() < 0.5
    assert not terminated.any() and truncated.tolist() == ([0] * 9 + [1]) * 11
    status, output = raybow_command(*words)
    assert status == 2 and "never replaced" in output


@pytest.mark.learning
def test_beside_a_simulator_the_log_gives_the_start_and_half_of_the_rest(tmp_path, raybow_command):
    raybow_command("record", PLANT, "--policy", RULE, "--episodes", 300, "--noise", 0.6, "--out", "log.csv")
    settings = {"data.start_steps": 15_000, "eval.baseline": RULE, "eval.episodes": 200}
    settings["eval.period_steps"] = 2_000
    run = learnt(tmp_path, tmp_path / "log.csv", 2_000, PLANT, **settings)
    before_a_step = [row["eval_return"] for row in metrics(run.directory, "eval") if not row["env_steps"]]
    assert max(before_a_step) > Plant.BEST - 0.6
    assert metrics(run.directory, "train")[-1]["inserted"] == pytest.approx(15_000 + 2 * 2_000, abs=1_000)
    # It differs from the rule between loads of 0.5 and 0.8, and above 0.9.
    departures = run.final["baseline"]["departures"]
    assert departures["share"] == pytest.approx(0.4, abs=0.1) and departures["faithfulness"] > 0.9


@pytest.mark.recovery
def test_a_run_on_ray_resumes_with_a_longer_log_and_is_judged_by_unused_episodes(tmp_path):
    log = write(tmp_path / "log.csv", rows(100))
    first = raybow.train(data=log, out=tmp_path / "run", steps=4_000, progress=False, overrides=QUICK)
    # The learner could be done before the evaluator has fitted its model.
    evaluated = [0, *(row["policy_updates"] for row in metrics(first.directory, "eval"))]
    assert np.diff(evaluated).max() < first.updates / 3
    write(tmp_path / "longer.csv", (row | {"episode": -row["episode"]} for row in rows(200)))
    shutil.move(tmp_path / "longer.csv", log)
    second = raybow.resume(first.directory, steps=8_000, inline=True, progress=False)
    assert second.updates > first.updates and second.final["logged"]["episodes"] == 200
    assert first.final["episodes"] == 20 < second.final["episodes"] < 40
    assert "The log has changed" in (first.directory / "logs/run.log").read_text()
