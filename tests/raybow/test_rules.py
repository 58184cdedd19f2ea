"""A user's rule as baseline and guide, their own measures, held-out instances, and several seeds."""

import json

import gymnasium
import pytest
import rule_envs
from coin_envs import MaskInfo, MaskMethod, coin_vector

import raybow
from toolbox import SMALL, flags, metrics, status, untrained_run

QUICK = SMALL | {"agent.head": "scalar", "agent.noisy": False, "network.layer_norm": False}
MEASURES = {"<b>late</b>\\n": 3, "ok": 1, "costs.fuel": 0.5}


def own(name):
    return f"{rule_envs.__file__}:{name}"


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    settings = {
        "guide.policy": own("wrong"),
        "eval.baseline": own("Counting"),
        "env.kwargs.windfall": 1,  # A large one would drown the coins in so short a training.
        "eval.env_kwargs": {"bonus": 1_000, "windfall": 100},
    }
    out = tmp_path_factory.mktemp("market")
    return raybow.train(env=own("Market"), steps=3_000, out=out, inline=True, overrides=QUICK | settings)


def test_a_run_ends_with_a_paired_verdict_on_held_out_instances_that_a_bad_guide_has_not_capped(market):
    final = market.final
    assert final["baseline"]["difference_interval"] == pytest.approx([7, 7], abs=1e-3)
    assert 1_000 < final["mean"] < 1_110 and final["training_instances"]["mean"] < 110
    assert "The policy beats the baseline" in (market.directory / "logs/run.log").read_text()
    assert 1_003 < status(market.directory)["baseline_return"] < 1_103


def test_the_last_infos_numbers_reach_the_metrics_and_the_report_as_text(market):
    for phase in ("warmup", "eval"):
        row = metrics(market.directory, phase)[-1]
        assert {key[5:]: value for key, value in row.items() if key.startswith("info/")} == MEASURES
        assert row["info_sum/costs.fuel"] == 5
    assert b"eval/info/costs.fuel" in next(market.directory.glob("tensorboard/*")).read_bytes()
    page = raybow.report(market.directory).read_text()
    assert "<b>late" not in page
    assert all(
        text in page
        for text in ("info/&lt;b&gt;late", "info_sum/ok", "held-out instances", "dotted: the baseline")
    )


def test_eval_scores_a_baseline_on_the_very_same_episodes(market, raybow_command):
    code, output = raybow_command(
        "eval", market.directory, "--episodes", 40, "--baseline", own("wrong"), "--json"
    )
    score = json.loads(output)
    assert (code, score["info"], len(set(score["returns"]))) == (0, MEASURES, 40)
    assert score["baseline"]["difference_interval"] == pytest.approx([10, 10], abs=1e-3)
    itself = raybow.evaluate(
        market.directory, episodes=40, baseline=market.directory, overrides={"env.kwargs.bonus": 0}
    )
    assert itself.baseline.difference_interval == (0, 0)
    assert itself.mean == pytest.approx(score["mean"] - 1_000)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vectors_streams_each_have_their_own_rule_and_last_info(tmp_path, mode):
    def vector():
        return coin_vector(mode, rule_envs.Market, 3)

    score = raybow.evaluate(
        untrained_run(tmp_path, vector, QUICK), env=vector, episodes=7, baseline=own("Counting")
    )
    assert score.info == score.baseline.info == MEASURES
    assert score.baseline.difference == pytest.approx(round(7 * score.baseline.difference) / 7, abs=1e-3)


@pytest.mark.parametrize("mode", ["NextStep", "Disabled"])
def test_a_masked_vector_gets_no_illegal_action_while_a_rule_plays_some_of_its_streams(tmp_path, mode):
    def vector():
        lengths = iter(range(3, 8))
        return coin_vector(mode, lambda: gymnasium.wrappers.TimeLimit(MaskInfo(), next(lengths, 3)), 3)

    run = untrained_run(tmp_path, vector, QUICK)
    assert not raybow.evaluate(run, env=vector, episodes=8, baseline=own("first_legal")).faults


def test_a_continuous_baseline_is_not_rounded_to_the_bins(tmp_path):
    run = untrained_run(tmp_path, own("Dial"), QUICK)
    assert raybow.evaluate(run, episodes=2, baseline=own("between_the_bins")).baseline.mean == pytest.approx(
        1.23
    )
    with pytest.raises(raybow.UsageError, match="differ from those of the baseline"):
        raybow.evaluate(run, baseline=untrained_run(tmp_path / "other", "CartPole-v1", QUICK))


@pytest.mark.parametrize(
    ("key", "rule", "complaint"),
    [
        ("guide.policy", "broken", r'(?s)return info\["weather"\].*KeyError'),
        ("guide.policy", "against_the_mask", r"played \d, which the mask forbids"),
        ("eval.baseline", "out_of_range", "played 7, but the actions are"),
    ],
)
def test_a_faulty_rule_is_refused_before_training_starts(tmp_path, key, rule, complaint):
    settings = QUICK | {key: own(rule), "network.hidden": [2], "learner.block_updates": 1}
    with pytest.raises(raybow.UsageError, match=complaint):
        raybow.train(env=MaskMethod, out=tmp_path, inline=True, overrides=settings)
    assert not (tmp_path / "config.yaml").exists()


def test_a_guide_that_joins_a_resumed_run_is_imitated_while_no_reward_tells_better(tmp_path):
    raybow.train(env=own("Unpaid"), steps=180, out=tmp_path, inline=True, overrides=QUICK)
    guide = {"guide.policy": own("right"), "guide.steps": 10**6}
    run = raybow.resume(tmp_path, steps=1_500, inline=True, overrides=guide)
    assert run.final["info"]["agreement"] == 1


@pytest.mark.learning
def test_a_guide_is_imitated_with_memory_and_many_parts(tmp_path):
    settings = QUICK | {"network.memory": 8, "guide.policy": own("right_in_parts"), "guide.steps": 10**6}
    settings |= {"agent.batch_size": 4, "replay.samples_per_insert": 32.0}
    run = raybow.train(env=own("UnpaidParts"), steps=2_500, out=tmp_path, inline=True, overrides=settings)
    assert run.final["info"]["agreement"] > 0.95


@pytest.mark.learning
def test_a_guide_gets_the_agent_to_a_reward_that_chance_never_finds_and_is_overtaken(tmp_path):
    settings = {"guide.policy": own("Fumbler"), "stop.return": 0.9}
    run = raybow.train(env=own("Lock"), steps=60_000, out=tmp_path, inline=True, overrides=settings)
    assert run.final["info"]["is_success"] > 0.7


@pytest.mark.manual
def test_seeds_train_side_by_side_and_their_folder_stands_for_them(tmp_path, raybow_command):
    words = "--env", own("Market"), "--seeds", "4, 2", "--steps", 600, "--inline", *flags(QUICK)
    code, output = raybow_command("train", *words, "--out", "all")
    assert code == 0, output
    assert "2 seeds" in output
    assert "already has a seeds.json" in raybow_command("train", *words, "--out", "all")[1]
    assert raybow_command("resume", "all", "--steps", 900, "--inline")[0] == 0
    each = json.loads(raybow_command("status", "all", "--json")[1])["seeds"]
    assert {seed: now["env_steps"] >= 900 for seed, now in each.items()} == {"4": True, "2": True}
    assert "seed-2" in raybow.report("all").read_text()
    assert (tmp_path / "all/report.html").exists()
