"""Writes one HTML page on one or several runs."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from raybow.common.errors import UsageError
from raybow.common.measures import MOST_KEYS
from raybow.progress import duration, eval_return, number
from raybow.results.curves import Curve, across_seeds, thinned
from raybow.results.figures import earnings, estimate_in_words, outcome, with_interval
from raybow.results.history import Columns, History, read_history
from raybow.results.output import local_path, replacing, require_file_place, require_no_strangers_file
from raybow.store.locations import Location, is_uri
from raybow.store.seeds import members

_MOST_EPISODES = 6
_RESULTS = ("wins", "draws", "losses")


def _replay_ratio(training: Columns) -> np.ndarray:
    """Samples per insert, over a twentieth of the run at a time, since whole chunks make it swing."""
    sampled, inserted = training["sampled"], training["inserted"]
    before = np.maximum(0, np.arange(len(sampled)) - max(1, len(sampled) // 20))
    with np.errstate(divide="ignore", invalid="ignore"):
        return (sampled - sampled[before]) / (inserted - inserted[before])


def _share(result: str, evaluations: Columns) -> np.ndarray:
    return evaluations[result] / sum(evaluations[name] for name in _RESULTS)


class _Panel(NamedTuple):
    title: str
    y: str | Callable[[Columns], np.ndarray]
    x: str = "env_steps"
    from_zero: bool = True
    of_games: bool = False

    def curve(self, run: History) -> Curve:
        columns = run.evaluations if self.of_games or self.y == "eval_return" else run.training
        return thinned(columns[self.x], columns[self.y] if isinstance(self.y, str) else self.y(columns))


_PANELS = (
    _Panel("Evaluation return against steps", "eval_return", from_zero=False),
    _Panel("Evaluation return against wall time", "eval_return", "seconds", from_zero=False),
    _Panel("Rating, in Elo points above the first policy", "rating", from_zero=False, of_games=True),
    *(
        _Panel(f"Share of {name} against eval.opponent", partial(_share, name), of_games=True)
        for name in _RESULTS
    ),
    _Panel("Training return, with exploration", "train_return", from_zero=False),
    _Panel("Loss", "loss"),
    _Panel("Values: the mean of the targets", "value", from_zero=False),
    _Panel("Environment steps per second", "steps_per_second"),
    _Panel("Updates per second", "updates_per_second"),
    _Panel("Real replay ratio: samples per insert", _replay_ratio),
    _Panel("Age of the actors' weights, in updates", "weights_lag_updates"),
    _Panel("Restarts of workers", "restarts"),
)


def report(*directories: Location, out: Location | None = None) -> Path:
    """Writes a page that needs no other file and no network, and returns its path. A run may be going on.

    Args:
        directories: Run directories, or folders of seeds. Runs that differ only in their seed are drawn as
            one curve.
        out: The file. By default `report.html`, in the run's directory if there is one run and it is local.
            That default replaces only an earlier report.

    Raises:
        UsageError: If a directory is no run, or `out` cannot be written.
    """
    if not directories:
        raise UsageError("Name at least one run directory.")
    named = [run for directory in directories for run in members(directory).values() or [directory]]
    runs = list({run.location: run for run in map(read_history, named)}.values())
    if out is None:
        home = directories[0] if 1 in (len(directories), len(runs)) else ""
        home = "" if is_uri(home) else home
        path = local_path(Path(home, "report.html"))
        require_no_strangers_file(path, lambda page: b"<title>raybow: " in page[:1_000], "report")
    else:
        path = local_path(out)
        if path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"The report's name must end in .html, unlike {out}.")
        require_file_place(path)
    with replacing(path) as unfinished:
        unfinished.write_text(_page(runs), encoding="utf-8", errors="backslashreplace")
    return path


def _baseline(runs: list[History]) -> float | None:
    """The baseline's mean: from the last figure if there is one, or else from the latest evaluation."""
    finals = [(run.status.get("final") or {}).get("baseline") for run in runs]
    known = [
        final["mean"] if final else run.status.get("baseline_return")
        for run, final in zip(runs, finals, strict=True)
    ]
    return fmean(means) if (means := [mean for mean in known if mean is not None]) else None


def _page(runs: list[History]) -> str:
    import jinja2

    from raybow.results import plots

    by_settings: dict[str, list[History]] = {}
    for run in runs:
        by_settings.setdefault(json.dumps(run.settings | {"seed": None}, sort_keys=True), []).append(run)
    groups = list(by_settings.values())
    local = not any(is_uri(run.location) for run in runs)
    shared = os.path.commonpath([os.path.dirname(run.location) for run in runs]) if local else ""

    def name(run: History) -> str:
        return os.path.relpath(run.location, shared) if local else run.location

    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    panels = []
    for panel in _PANELS:
        curves = [across_seeds([panel.curve(run) for run in group]) for group in groups]
        label = "seconds" if panel.x == "seconds" else "environment steps"
        drawn = any(len(curve.x) for curve in curves)
        if drawn or not panel.of_games:
            lines = [_baseline(group) if panel.y == "eval_return" else None for group in groups]
            title = panel.title + "; dotted: the baseline" * any(line is not None for line in lines)
            panels.append(
                (title, drawn and plots.curve_plot(curves, label, from_zero=panel.from_zero, levels=lines))
            )
    if any(run.settings["eval.env_kwargs"] for run in runs):
        held, seen = (
            [across_seeds([_Panel("", y).curve(run) for run in group]) for group in groups]
            for y in ("eval_return", "train_return")
        )
        plot = plots.curve_plot(held, "environment steps", from_zero=False, beside=seen)
        panels.insert(2, ("Held-out return; dotted: in training, with exploration", plot))
    for key in list(dict.fromkeys(key for run in runs for key in run.measures))[: 2 * MOST_KEYS]:
        curves = [
            across_seeds([thinned(*run.measures.get(key, np.empty((2, 0)))) for run in group])
            for group in groups
        ]
        panels.append((key, plots.curve_plot(curves, "environment steps", from_zero=False)))
    filmed = [run for group in groups for run in [run for run in group if run.episode][:1]]
    settings = {key: [text(group[0].settings[key]) for group in groups] for key in runs[0].settings}
    del settings["seed"]
    finals = [
        (index, run, final)
        for index, group in enumerate(groups)
        for run in group
        if (final := run.status.get("final"))
    ]
    source = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        .from_string(source)
        .render(
            title=", ".join(dict.fromkeys(settings["env.id"])),
            groups=groups,
            panels=panels,
            episodes=[
                (run, plots.episode_plot(run.episode.arrays))
                for run in filmed[:_MOST_EPISODES]
                if run.episode
            ],
            differing={key: values for key, values in settings.items() if len(set(values)) > 1},
            common={key: values[0] for key, values in settings.items() if len(set(values)) == 1},
            name=name,
            colour=plots.colour,
            number=number,
            duration=duration,
            with_interval=with_interval,
            outcome=outcome,
            earnings=earnings,
            eval_return=eval_return,
            estimate_in_words=estimate_in_words,
            percent="{:.0%}".format,
            finals=[each for each in finals if "logged" not in each[2]],
            estimates=[each for each in finals if "logged" in each[2]],
            departures=[
                (index, run, "the log" if "logged" in final else "the baseline", found)
                for index, run, final in finals
                if (found := (final.get("baseline") or final).get("departures"))
            ],
        )
    )
