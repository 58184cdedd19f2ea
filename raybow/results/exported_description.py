"""The JSON file beside an export: its inputs and outputs, and what the caller does outside the model."""

from typing import Any

import numpy as np

from raybow.actors.sources.envs.atari import LIFE_OPTIONS
from raybow.actors.sources.envs.atari import OPTIONS as ATARI_OPTIONS
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.config import Config
from raybow.common.networks.architecture import Architecture
from raybow.common.networks.network import Network
from raybow.common.specs import nests
from raybow.common.specs.env_spec import MASK
from raybow.common.specs.game import SEAT
from raybow.results.exported_actions import ExportedActions
from raybow.results.graphs import STATE, ModelInput, model_inputs
from raybow.store.policies import StoredPolicy


def describe(stored: StoredPolicy, config: Config, network: Network) -> dict[str, Any]:
    spec, stack = stored.architecture.spec, stored.architecture.frame_stack
    exported, inputs = ExportedActions(spec.actions), model_inputs(network)
    of = "each of `actions`" if spec.actions.is_table else "each value of each of `parts`, side by side"
    legal = {
        "per part": "Which values of each discrete part are legal, part after part.",
        "joint": "Which combinations of the discrete parts are legal, in row-major order.",
    }[spec.mask_form or "joint"]
    outside = [
        "Convert each observation entry to its input's dtype. Do not scale it.",
        "Check that the inputs are finite. With NaN or infinity, `action` is legal but arbitrary.",
    ]
    description: dict[str, Any] = {
        "environment": config.env.id.rpartition("/")[2] if config.env.id.startswith("/") else config.env.id,
        "eval_return": stored.eval_return,
        "inputs": {
            name: {
                "shape": ["batch", *(n or "rows" for n in shape)],
                "dtype": dtype,
                "path_in_observation": entry.path,
            }
            for entry, (name, shape, dtype, _) in zip(spec.entries, inputs.values(), strict=True)
        },
        "outputs": {
            "q_values": {
                "shape": ["batch", "rows" if spec.pointer else spec.actions.count],
                "dtype": "float32",
                "meaning": f"The expected return of {of}. A masked one's means nothing.",
            },
            "action": {
                "shape": ["batch", *exported.shape],
                "dtype": exported.values.dtype.name,
                "meaning": "The best legal action, in the environment's own values.",
            },
        },
        **exported.described(),
        "outside_the_model": outside,
    }
    if size := stored.architecture.state_size:
        state = {"shape": ["batch", size], "dtype": "float32"}
        description["inputs"][STATE] = state | {
            "meaning": "Zeros as an episode starts, then the last `next_state`."
        }
        description["outputs"]["next_state"] = state | {"meaning": "It assumes that `action` is played."}
        outside.append("Pass each step's `next_state` as the next step's `state`.")
    if spec.masked:
        description["inputs"][MASK]["meaning"] = f"{legal} If it allows nothing, `action` means nothing."
    if spec.mask_apart:
        description["inputs"][MASK]["path_in_observation"] = None
        outside.append(f"`{MASK}` is what `action_masks()` or the step's info gives, in one row.")
    elif spec.mask_form == "per part":
        outside.append(f"Put the arrays of `{MASK}` in one row, in the order of the action's parts.")
    for entry in (entry for entry in spec.inputs if entry.words):
        description["inputs"][inputs[entry.name].name] |= {
            "meaning": "An index into `words`.",
            "words": entry.words,
        }
    if choices := {nests.dotted(x.path) or "action": x.choices for x in spec.actions.leaves if x.choices}:
        description["choices"] = choices
        outside.append("For each part that `choices` lists, `action` holds an index into that list.")
    if spec.sets:
        outside.append("A set may have any number of rows, but the same in a whole batch. Stack its rows.")
    if spec.pointer:
        outside.append(
            f"The action points at a row of {spec.pointer.at!r}. Its range follows the rows and the mask."
        )
    if spec.game:
        _describe_seats(description, stored.architecture, inputs)
    if EnvMaker(config.env.id).is_atari:
        description["atari_preprocessing"] = (
            ATARI_OPTIONS | config.env.kwargs | dict.fromkeys(LIFE_OPTIONS, False)
        )
        outside.append("Frames come from ale-py's AtariVectorEnv, with the options in `atari_preprocessing`.")
    if stack > 1:
        outside.append(
            f"Stack the last {stack} observations along axis 1, oldest first. "
            "An episode's first observation fills the whole stack."
        )
    if "action_parts" in description:
        outside.append("`action` holds the elements of `action_parts` in a row. Split it into those.")
    return description


def _describe_seats(
    description: dict[str, Any], architecture: Architecture, described: dict[str, ModelInput]
) -> None:
    """Adds to the description of the network, which serves all seats."""
    spec = architecture.spec
    assert spec.game is not None
    game, seating, outside = spec.game, spec.seating(), description["outside_the_model"]
    inputs, views = description["inputs"], {seat.key for seat in game.seats}
    own: dict[str | None, list[str]] = {key: [] for key in views}
    for entry in spec.observed:
        name = described[entry.name].name
        if entry.name == SEAT:
            inputs[name] |= {
                "path_in_observation": None,
                "meaning": "The `number` of the seat that is to move.",
            }
        elif None in views:
            own[None].append(name)
        else:
            inputs[name]["path_in_observation"] = entry.path[1:]
            own[str(entry.path[0])].append(name)
    description["seats"] = seats = {
        seat.name: {"number": number, "inputs": own[seat.key]} for number, seat in enumerate(game.seats)
    }
    if len(views) > 1:
        outside.append(
            "Fill the `inputs` of the seat that is to move from its observation, and the others with 0."
        )
    if len(game.actions) > 1:
        for number, seat in enumerate(game.seats):
            mask, values = seating.mask(number, None), seating.values(number, np.arange(spec.actions.count))
            seats[seat.name] |= {
                MASK: mask.astype(int).tolist(),
                "q_values": [int(values[0]), int(values[-1]) + 1],
            }
            seats[seat.name] |= ExportedActions(game.actions[seat.actions]).described()
        outside.append(
            f"Always pass the seat's `{MASK}`, with 0 also for what its own mask forbids. Its values are "
            "in the range `q_values`. If it lists `actions`, the first element of `action` is an index into "
            "them. Otherwise `action` holds its `parts` among the other seats', in the order of their values."
        )
    if architecture.remembers:
        outside.append("Each seat has a state and a stack of its own.")
