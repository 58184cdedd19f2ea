"""Watches the rewards of training for what random play could not show of a game: its kind and its sides."""

import numpy as np

from raybow.settings.games import corrections
from raybow.settings.keys import Settings
from raybow.settings.plan import Plan

_KEPT_EPISODES, _EPISODES_BETWEEN_LOOKS = 4096, 64


class Corrections:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._kept: list[np.ndarray] = []
        self._unseen = 0
        self.changes: Settings = {}
        """The corrected settings. Once there are any, the run writes a checkpoint and goes on from it."""

    def note(self, seat_returns: np.ndarray | None) -> None:
        """Takes `[episodes, seats]`."""
        config = self._plan.config
        if seat_returns is None or not (config.game.guessed or config.game.sides is None) or self.changes:
            return
        self._kept.append(seat_returns)
        self._unseen += len(seat_returns)
        if self._unseen >= _EPISODES_BETWEEN_LOOKS:
            self._kept, self._unseen = [np.concatenate(self._kept)[-_KEPT_EPISODES:]], 0
            self.changes = corrections(config, self._plan.spec.seating().game.names, self._kept[0])

    def corrected(self) -> tuple[Plan, str]:
        """Also gives a note for the user."""
        players = {key: self.changes.get(key, named) for key, named in self._plan.players.items()}
        words = ", ".join(f"{key}={value}" for key, value in self.changes.items() if key != "game.guessed")
        plan = self._plan._replace(config=self._plan.config.changed(self.changes), players=players)
        return plan, f"The rewards show what random play did not, so the run goes on with {words}."
