"""Catch, the reference world of dm_env_rpc: move a paddle under a falling ball.

raybow serve examples/catch.py:Catch --port 10000
raybow train --env rpc://localhost:10000
"""

import dm_env
import numpy as np
from dm_env import specs


class Catch(dm_env.Environment):
    """The ball drops a row a step from a random column. A catch pays 1 and a miss -1."""

    def __init__(self, seed: int | None = None, rows: int = 10, columns: int = 10) -> None:
        if rows < 2 or columns < 1:
            raise ValueError(f"Catch needs at least 2 rows and 1 column, not {rows} and {columns}.")
        self._rows, self._columns = rows, columns
        self._random = np.random.default_rng(seed)
        # A ball that has landed makes the first `step` start an episode.
        self._ball_row, self._ball_column, self._paddle = rows - 1, 0, 0

    def observation_spec(self) -> specs.Array:
        return specs.Array((self._rows, self._columns), np.float32, name="board")

    def action_spec(self) -> specs.BoundedArray:
        return specs.BoundedArray((), np.int8, minimum=-1, maximum=1, name="paddle")

    def reward_spec(self) -> specs.Array:
        return specs.Array((), np.float32, name="reward")

    def reset(self) -> dm_env.TimeStep:
        self._ball_row = 0
        self._ball_column = int(self._random.integers(self._columns))
        self._paddle = self._columns // 2
        return dm_env.restart(self._board())

    def step(self, action: int) -> dm_env.TimeStep:
        if self._landed():
            return self.reset()
        self._paddle = min(max(self._paddle + int(action), 0), self._columns - 1)
        self._ball_row += 1
        if not self._landed():
            return dm_env.transition(np.float32(0), self._board())
        return dm_env.termination(np.float32(1 if self._paddle == self._ball_column else -1), self._board())

    def _landed(self) -> bool:
        return self._ball_row == self._rows - 1

    def _board(self) -> np.ndarray:
        board = np.zeros((self._rows, self._columns), np.float32)
        board[self._ball_row, self._ball_column] = 1
        board[-1, self._paddle] = 1
        return board
