"""A run whose files were cut short or emptied, as by a power cut or a broken copy."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import raybow
from raybow.settings.recipes import read_recipe
from raybow.store.locations import for_reading
from raybow.store.policies import read_policy
from raybow.store.run_directory import RunDirectory
from toolbox import SMALL
from toy_envs import Payday

STORED = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = SMALL | {"env.kwargs.pay": 30, "stop.seconds": 1000}
    out = tmp_path_factory.mktemp("damage") / "run"
    return raybow.train(env=Payday, steps=100, out=out, inline=True, overrides=settings).directory


def copy_of(directory, tmp_path):
    return RunDirectory(Path(shutil.copytree(directory, tmp_path / "run")))


@pytest.fixture
def run(trained, tmp_path):
    return copy_of(trained, tmp_path)


def test_a_config_cut_at_any_place_gives_way_to_the_checkpoints_copy(run, capsys):
    whole, config = run.config.read_bytes(), run.read_config()
    for length in (*range(0, len(whole), 41), *range(len(whole) - 40, len(whole))):
        run.config.write_bytes(whole[:length])
        assert run.read_config() == config
    run.config.write_bytes(whole[:200] + bytes(100))
    assert read_recipe(run.config)[1]["env.kwargs"] == {"pay": 30}
    with for_reading(f"file://{run.path}") as remote:
        assert remote.read_config() == config
    assert "config.yaml is cut short" in capsys.readouterr().err


def test_an_edit_holds_and_is_never_dropped_for_the_copy(run):
    lines = run.config.read_text().replace("pay: 30", "pay: 7").splitlines(keepends=True)
    run.config.write_text(
        "".join(x for x in lines if not x.startswith(("  revision", "  head", "  seconds")))
    )
    config = run.read_config()
    assert (config.env.kwargs, config.stop.seconds, config.network.revision) == ({"pay": 7}, None, 4)
    run.config.write_text("".join(lines[:40]))
    with pytest.raises(raybow.UsageError, match=r"config\.yaml is cut short"):
        run.read_config()


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_an_earlier_formats_config_that_is_cut_short_is_refused(tmp_path, name):
    run = copy_of(STORED / name, tmp_path)
    whole = run.config.read_bytes().replace(b"  seconds: null", b"  seconds: 120")
    for length in (*range(0, len(whole), 41), *range(len(whole) - 30, len(whole))):
        run.config.write_bytes(whole[:length])
        with pytest.raises(raybow.UsageError, match=r"config\.yaml"):
            run.read_config()


@pytest.mark.parametrize(("name", "revision"), [("format_1", 1), ("format_2", 2)])
def test_an_earlier_formats_config_keeps_its_meaning_after_an_edit(tmp_path, name, revision):
    run = copy_of(STORED / name, tmp_path)
    text = run.config.read_text().replace("  revision: 2\n", "")
    run.config.write_text(text.replace("distributional: true", "distributional: false"))
    settings = read_recipe(run.config)[1]
    assert (settings["network.revision"], settings["agent.head"]) == (revision, "scalar")


@pytest.mark.parametrize("lost_bytes", [1, 20])
def test_a_torn_line_of_metrics_is_not_continued(run, lost_bytes):
    file = run.path / "metrics.jsonl"
    whole = file.read_bytes()
    file.write_bytes(whole[:-lost_bytes])
    run.rewind_metrics(len(whole))
    run.add_metrics({"phase": "train"})
    assert file.read_bytes().splitlines() == [*whole.splitlines()[:-1], b'{"phase": "train"}']


@pytest.mark.parametrize("content", ["", "\0\0", '{"state": "fin', "null"])
def test_a_damaged_status_is_mended_from_the_checkpoint(run, raybow_command, content):
    before = run.read_status()
    (run.path / "status.json").write_text(content)
    after = json.loads(raybow_command("status", run.path, "--json")[1])
    assert all(after[key] == before[key] for key in ("state", "env", "steps", "env_steps", "updates"))
    assert "finished" in raybow_command("status", run.path)[1]


@pytest.mark.parametrize("name", [None, "format_1_inputs", "format_2_game"])
def test_a_checkpoint_stands_in_for_empty_policies(trained, tmp_path, capsys, name):
    run = copy_of(STORED / name if name else trained, tmp_path)
    latest = read_policy(run, "latest")
    (run.path / "policies/best.npz").write_bytes(b"")
    with pytest.raises(raybow.UsageError, match="latest policy is whole"):
        read_policy(run, "best")
    (run.path / "policies/latest.npz").write_bytes(b"")
    for which in "best", "latest":
        with for_reading(f"file://{run.path}") as remote:
            mended = read_policy(remote, which)
        assert mended.architecture == latest.architecture
        np.testing.assert_equal(mended.arrays, latest.arrays)
    assert "stands in" in capsys.readouterr().err
