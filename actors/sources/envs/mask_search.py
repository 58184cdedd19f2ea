"""Looks for an action mask that has another name than `action_mask`, or that a wrapper hides.

A mask that is missed means illegal actions, and an entry that is wrongly taken for one hides good actions.
So only a clear name is taken, a doubtful one is refused, and an entry that merely fits gets a note.
"""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import tree

from raybow.actors.sources.envs.spaces import to_spec
from raybow.actors.sources.envs.wrappers import all_layers
from raybow.common.specs import nests
from raybow.common.specs.action_masks import MASK, MaskFormat

_ACTIONS = {"action", "actions", "act", "acts", "move", "moves"}
_CLEAR = {"mask", "masks", "legal"}
_LEGAL = _CLEAR | {"valid", "avail", "available", "allowed", "feasible", "possible", "permitted"}
_ILLEGAL = {"illegal", "invalid", "masked", "forbidden", "blocked", "unavailable", "disallowed", "infeasible"}
_CHOICE = (
    "If it has a 1 for each legal action and a 0 for each other, set env.mask={name}. If it marks them in "
    "another way, give such a mask as 'action_mask'. If all actions are legal, set env.mask=none."
)


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|mask)", "_", name)
    return set(re.findall("[a-z]+", spaced.lower())) - {"is", "get"}


def _clarity(name: str) -> int:
    """2 for a name such as `legal_actions`, 1 for one such as `mask`, and else 0."""
    for words in (_words(name.rpartition(".")[2]), _words(name)):
        if words & _LEGAL and words <= _LEGAL | _ACTIONS:
            return 2 if words & _ACTIONS else int(bool(words & _CLEAR))
    return 0


def _is_binary(rows: list[np.ndarray | None]) -> bool:
    return all(row is not None and np.isin(row, (0, 1)).all() for row in rows)


class MaskSearch:
    """Watches the observations and infos of a simulator that has shown no mask in the usual places."""

    def __init__(self, ignore: Collection[str]) -> None:
        self._ignore = ignore
        # By dotted name, the entry's numbers at each step, until they do not fit the actions (`None`).
        self._rows: dict[str, list[np.ndarray | None]] = {}

    def note(self, observation: Any, info: Any, masks: MaskFormat) -> None:
        for name, value in (dict(nests.walk(info)) | dict(nests.walk(observation))).items():
            if value is None or np.isscalar(value) or name in self._ignore or not masks.sizes:
                continue
            if not (rows := self._rows.setdefault(name, [])) or rows[-1] is not None:
                rows.append(_numbers(value) if masks.fits(value) else None)

    def clear_mask(self) -> str | None:
        """The name of the one entry that is a mask by its name and by all values so far."""
        clarity = {name: _clarity(name) for name, rows in self._rows.items() if _is_binary(rows)}
        best = [name for name in clarity if clarity[name] == max(1, *clarity.values())]
        outermost = [name for name in best if not name.startswith(tuple(f"{other}." for other in best))]
        return outermost[0] if len(outermost) == 1 else None

    def doubt(self, taken: str | None) -> str | None:
        """Why the user has to say which entry is the mask. `taken` is the one that was played by."""
        for name in self._rows if taken is None else [taken]:
            rows, words = self._rows[name], _words(name)
            if name == taken:  # A constant [0, 1] may as well list the two legal actions.
                doubtful = not _is_binary(rows) or all(np.asarray(row).tolist() == [0, 1] for row in rows)
                doubtful &= not (_is_binary(rows) and words & {"mask", "masks"})
            else:
                fitting = [row for row in rows if row is not None]
                two_values = len(fitting) == len(rows) and len(np.unique(np.concatenate(fitting))) <= 2
                lists_actions = words & _ACTIONS and words <= _LEGAL | _ILLEGAL | _ACTIONS
                doubtful = bool(words & (_LEGAL | _ILLEGAL) and (two_values or lists_actions))
            if doubtful:
                return f"It is unclear whether {name!r} is an action mask. {_CHOICE.format(name=name)}"
        return None

    def hints(self, env: Any) -> Iterator[str]:
        """Notes on what might be a mask, though nothing says so."""
        for name, rows in self._rows.items():
            counts = [row.sum() for row in rows if row is not None]
            varies = len({row.tobytes() for row in rows if row is not None}) > 1
            if _is_binary(rows) and varies and min(counts) > 0 and max(counts) > 1:
                yield f"{name!r} has a 0 or 1 for each action. If 1 means legal, set env.mask={name}."
        for layer in all_layers(env):
            for name in dir(type(layer)):
                if _clarity(name) == 2 and name != "action_masks" and callable(getattr(type(layer), name)):
                    yield (
                        f"raybow does not call {name}(), and plays all actions. To keep to legal ones, add a "
                        "method action_masks() that gives a 1 for each."
                    )


def hidden_mask(env: Any, masks: MaskFormat) -> str | None:
    """The refusal of a wrapper whose observation lacks the mask that the environment inside it has."""
    wrapper = None
    for layer in all_layers(env):
        for name, spec in nests.walk(_observation_spec(layer)):
            if _clarity(name) and masks.fits(spec):
                return wrapper and (
                    f"The wrapper {wrapper} hides the observation's entry {name!r}, so illegal actions would "
                    "be played. Drop the wrapper: raybow takes dicts as they are. Or give the mask as "
                    f"info[{MASK!r}]. If all actions are legal, set env.mask=none."
                )
        wrapper = type(layer).__name__
    return None


def _observation_spec(layer: Any) -> Any:
    with contextlib.suppress(Exception):  # A wrapper need not have one.
        if hasattr(type(layer), "observation_spec"):
            return layer.observation_spec()
        space = getattr(layer, "single_observation_space", None) or layer.observation_space
        return to_spec(space(layer.possible_agents[0]) if callable(space) else space, "observation")
    return None


def _numbers(value: Any) -> np.ndarray | None:
    with contextlib.suppress(TypeError, ValueError):
        leaves = tree.flatten(dict(value) if isinstance(value, Mapping) else value)
        return np.concatenate([np.ravel(leaf).astype(float) for leaf in leaves if leaf is not None])
    return None
