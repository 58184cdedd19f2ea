"""Trains on several games with several seeds, prints the scores of the last weights, and draws the curves.

Usage: python benchmarks/scores.py DIR [--games ...] [--seeds ...] [--jobs N] [--plot FILE] [-- ARGUMENTS]

ARGUMENTS are those of `raybow train`, by default the minatar preset. The runs stay in DIR, and one that has
finished there is not made again.
"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from runs import Run

from raybow.results.curves import Curve, across_seeds
from raybow.results.history import read_history

# Rainbow's training return at 10M steps, read off the plots of Obando-Ceron and Castro (2021).
PUBLISHED = {"Asterix": 42, "Breakout": 11.3, "Freeway": 57, "Seaquest": 10, "SpaceInvaders": 92.5}


def trained(directory: Path, game: str, seed: int, arguments: list[str]) -> Path:
    out = directory / f"{game.replace('/', '-')}-{seed}"
    if not (out / "seconds").exists():
        shutil.rmtree(out, ignore_errors=True)
        env = game if "/" in game else f"MinAtar/{game}-v0"
        with Run(out, f"train {' '.join(arguments)} --env {env} --seed {seed} --out {out}") as run:
            (out / "seconds").write_text(str(run.wait()))
    return out


def curve(run: Path) -> Curve:
    evaluations = read_history(run).evaluations
    return Curve(evaluations["env_steps"], evaluations["eval_return"])


def plot(runs: dict[str, list[Path]], file: Path) -> None:
    figure = Figure(figsize=(max(2.4 * len(runs), 4), 2.5), layout="constrained")
    for axes, (game, seeds) in zip(
        figure.subplots(1, len(runs), squeeze=False)[0], runs.items(), strict=True
    ):
        x, y, band = across_seeds(list(map(curve, seeds)))
        axes.plot(x, y)
        if band is not None:
            axes.fill_between(x, *band, alpha=0.2, linewidth=0)
        if game in PUBLISHED:
            axes.axhline(PUBLISHED[game], color="grey", linestyle="--", linewidth=1)
        axes.set(title=game, xlabel="steps", xlim=(0, None), ylim=(min(0, y.min()), 1.1 * axes.get_ylim()[1]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("greedy return")
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("arguments", nargs="*", default=["minatar"])
    parser.add_argument("--games", nargs="+", default=list(PUBLISHED))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_intermixed_args()
    with ThreadPoolExecutor(given.jobs) as pool:
        futures = {
            (game, seed): pool.submit(trained, given.directory, game, seed, given.arguments)
            for seed in given.seeds
            for game in given.games
        }
    runs = {game: [futures[game, seed].result() for seed in given.seeds] for game in given.games}
    for game, seeds in runs.items():
        scores = [curve(run).y[-1] for run in seeds]
        longest = max(float((run / "seconds").read_text()) for run in seeds)
        print(f"{game}: {fmean(scores):.1f} of", *(f"{s:.1f}" for s in scores), f"in {longest:.0f} s at most")
    if given.plot:
        plot(runs, given.plot)


if __name__ == "__main__":
    main()
