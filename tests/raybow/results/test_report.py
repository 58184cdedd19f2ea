import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import raybow
from raybow.results.curves import Curve, across_seeds, thinned
from raybow.results.history import read_history
from toolbox import SMALL, metrics
from toy_envs import Signpost

HOSTILE = "<img src=x onerror=alert(1)> $a_b$ & {{7*7}}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = SMALL | {"eval.period_steps": 400, "learner.report_period_updates": 64}
    out = tmp_path_factory.mktemp("report") / "run"
    return raybow.train(env=Signpost, steps=1_500, out=out, inline=True, overrides=settings).directory


def variant(run, name, **changes):
    copy = shutil.copytree(run, run.with_name(name), dirs_exist_ok=True)
    text = (run / "config.yaml").read_text()
    for key, value in changes.items():
        text = re.sub(rf"\b{key}: .*", f"{key}: {json.dumps(value)}", text, count=1)
    (copy / "config.yaml").write_text(text)
    return copy


def test_one_run_gets_every_plot_and_its_verdict(run):
    page = raybow.report(run).read_text()
    assert page == (run / "report.html").read_text()
    assert page.count("<svg") == 11
    assert "Time spent waiting: actors" in page
    assert "Settings that differ" not in page
    history = read_history(run)
    np.testing.assert_array_equal(
        history.evaluations["eval_return"], [row["eval_return"] for row in metrics(run, "eval")]
    )
    episode = history.episode.arrays
    rounding = np.diff(episode["support"])[0] / 2  # Each atom is drawn at the nearest of these.
    np.testing.assert_allclose(episode["chances"] @ episode["support"], episode["values"], atol=rounding)
    assert episode["returns"][0] == pytest.approx(sum(0.99**k for k in range(10)))


def test_seeds_are_one_curve_and_other_runs_are_compared_and_names_stay_text(run, tmp_path):
    runs = [run, variant(run, "seed 1", seed=1), variant(run, HOSTILE, n_step=1, id=HOSTILE)]
    page = raybow.report(*runs, out=tmp_path / "a.html").read_text()
    table = page.partition('id="differing"')[2].partition("</table>")[0]
    assert [html.unescape(cell) for cell in re.findall("<td>(.*?)</td>", table)] == [
        *("env.id", "<python> Signpost", HOSTILE),
        *("agent.n_step", "3", "1"),
    ]
    assert "too few for an interval" in page and "95% interval" not in page
    assert "<img" not in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_opens_in_a_browser_with_no_network_and_no_complaint(run, tmp_path):
    page = raybow.report(run, variant(run, HOSTILE, seed=2), out=tmp_path / "a.html")
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    options = [
        *(f"--disable-{name}" for name in quiet),
        *("--headless", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr"),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]

    def complaints(page):
        shown = subprocess.run(["chromium", *options, "--dump-dom", page], capture_output=True, text=True)
        assert shown.stdout.count("<svg") == 11
        return [line for line in shown.stderr.splitlines() if "CONSOLE" in line]

    assert complaints(page) == []
    page.write_text(page.read_text().replace("<h1>", '<img src="logo.png"><h1>'))
    assert complaints(page)  # Anything that the page fetched would show up like this.


def test_a_run_that_has_just_started_or_is_in_the_middle_of_a_line(run, tmp_path):
    (tmp_path / "new").mkdir()
    shutil.copy(run / "config.yaml", tmp_path / "new")
    assert "Nothing is recorded yet" in raybow.report(tmp_path / "new").read_text()
    live = variant(run, "live", seed=3)
    with (live / "metrics.jsonl").open("a") as file:
        file.write('{"seconds": 9')
    assert raybow.report(live, tmp_path / "new", out=tmp_path / "a.html").read_text().count("<svg") == 11
    with (live / "metrics.jsonl").open("a") as file:
        file.write("\n")
    with pytest.raises(raybow.UsageError, match="a line that is no report"):
        raybow.report(live)
    with pytest.raises(raybow.UsageError, match=r"must end in \.html"):
        raybow.report(run, out=run / "config.yaml")


def test_seeds_are_summed_up_where_all_have_data_and_few_get_their_own_curves_and_no_band():
    lines = [Curve(np.array([0.0, 10 * (k + 1)]), np.array([k, k + 10 * (k + 1)])) for k in range(6)]
    x, y, band, seeds = across_seeds(lines[:3])
    np.testing.assert_allclose([x, y, *seeds], [[0, 10], [1, 11], [0, 10], [1, 11], [2, 12]])
    assert band is None
    np.testing.assert_allclose(across_seeds(lines).band, [[0, 10], [5, 15]])


def test_a_long_curve_is_thinned_to_means():
    x = np.arange(3_001.0)
    curve = thinned(x, np.where(x == 3_000, np.nan, x % 2))
    np.testing.assert_allclose([curve.x, curve.y], [np.arange(4.5, 3_000, 10), np.full(300, 0.5)])
