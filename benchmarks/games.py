"""Games of several players with no flags, each judged by what is known of it.

Usage: python benchmarks/games.py TASK ... [--seeds N ...] [-- further arguments of `raybow train`]

`spread` needs mpe2, and `foraging` needs lbforaging.
"""

import argparse
import functools
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from runs import train

import raybow
from raybow.actors.evaluation.statistics import confidence_interval

ROOT = Path(__file__).parents[1]
TREES = ROOT / "tests/support/game_envs.py"
LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)

Board = tuple[int, ...]
"""1 for a mark of the seat that is to move, and -1 for the other's."""


def moves(board: Board) -> dict[int, Board]:
    if lost(board):
        return {}
    free = [cell for cell in range(9) if not board[cell]]
    return {cell: tuple(-1 if at == cell else -x for at, x in enumerate(board)) for cell in free}


def lost(board: Board) -> bool:
    return any(all(board[cell] < 0 for cell in line) for line in LINES)


@functools.cache
def worth(board: Board) -> int:
    return max((-worth(following) for following in moves(board).values()), default=-lost(board))


def tic_tac_toe(run: Path) -> str:
    policy, values = raybow.load_policy(run), {}

    def visit(board: Board) -> None:
        if board not in values and moves(board):
            cells = np.reshape(board, (3, 3))
            marks = np.stack([cells > 0, cells < 0], axis=2)
            observation = {"observation": marks, "action_mask": cells.ravel() == 0}
            values[board] = policy.q_values(observation, agent=f"player_{1 + np.count_nonzero(board) % 2}")
            for following in moves(board).values():
                visit(following)

    def losing_lines(board: Board, own: bool) -> int:
        if not (options := moves(board)):
            return own and lost(board)
        cells = [max(options, key=values[board].__getitem__)] if own else options
        return sum(losing_lines(options[cell], not own) for cell in cells)

    visit(empty := (0,) * 9)
    errors = np.abs([q[cell] + worth(after) for b, q in values.items() for cell, after in moves(b).items()])
    states = np.abs([q[list(moves(board))].max() - worth(board) for board, q in values.items()])
    return (
        f"losing lines {losing_lines(empty, True)} and {losing_lines(empty, False)}; of {len(states):,} "
        f"positions {(states > 0.1).sum()} are off by over 0.1, at most {states.max():.3f}; of "
        f"{len(errors):,} moves {(errors > 0.1).sum()}, at most {errors.max():.3f}"
    )


def connect_four(run: Path) -> str:
    chance = raybow.evaluate(run, episodes=1000, opponent="random")
    search = raybow.evaluate(run, episodes=400, opponent=f"{ROOT}/examples/connect_four.py:LookAhead")
    return f"wins {chance.wins / 1000:.1%} against random, scores {(1 + search.mean) / 2:.1%} against depth 2"


def team(run: Path) -> str:
    score = raybow.evaluate(run, episodes=500)
    return f"{score.mean:.3f} ± {score.interval[1] - score.mean:.3f}"


def spread(run: Path) -> str:
    from mpe2 import simple_spread_v4

    env, rng, returns = simple_spread_v4.parallel_env(), np.random.default_rng(0), np.zeros(500)
    for episode in range(len(returns)):
        env.reset(seed=episode)
        while env.agents:
            returns[episode] += np.mean([*env.step({a: rng.integers(5) for a in env.agents})[1].values()])
    margin = confidence_interval(returns.tolist())[1] - returns.mean()
    return f"{team(run)}; a random team {returns.mean():.3f} ± {margin:.3f}"


def tree(name: str, run: Path) -> str:
    game, policy = runpy.run_path(str(TREES))[name], raybow.load_policy(run)
    errors = [
        policy.q_values(state, agent=game.possible_agents[seat]) / game.values(state)[:, seat] - 1
        for state, (seat, *_) in enumerate(game.STATES)
    ]
    return f"values within {np.abs(errors).max():.1%}"


TASKS: dict[str, tuple[str, Callable[[Path], str]]] = {
    "tic-tac-toe": ("classic/tictactoe_v3", tic_tac_toe),
    "connect-four": ("classic/connect_four_v3", connect_four),
    "spread": ("mpe/simple_spread_v4", spread),
    "foraging": (f"{ROOT}/benchmarks/foraging.py:Foraging", team),
    "duel": (f"{TREES}:Duel", functools.partial(tree, "Duel")),
    "gamble": (f"{TREES}:Gamble", functools.partial(tree, "Gamble")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    own, _, further = " ".join(sys.argv[1:]).partition(" -- ")
    arguments = parser.parse_args(own.split())
    for task in arguments.tasks:
        env, judge = TASKS[task]
        for seed in arguments.seeds:
            with train(f"--env {env} --seed {seed} {further}") as run:
                seconds, steps = run.wait(), run.status()["env_steps"]
                print(
                    f"{task}, seed {seed}, {steps:,} steps, {seconds:.0f} s: {judge(run.directory)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
