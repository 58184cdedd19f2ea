"""Exports a stored policy, and checks the result against the live one before it is put in place."""

import json
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from raybow.actors.sources.envs.atari import LIFE_OPTIONS
from raybow.actors.sources.envs.atari import OPTIONS as ATARI_OPTIONS
from raybow.actors.sources.envs.source import EnvSource
from raybow.common.config import Config
from raybow.common.errors import RunError, UsageError
from raybow.common.specs.env_spec import MASK, Entry
from raybow.common.utils.extras import import_extra
from raybow.results.exported_actions import ExportedActions
from raybow.results.exported_seats import describe_seats
from raybow.results.loading import Which, build_network
from raybow.results.output import local_path, replacing, require_file_place, require_no_strangers_file
from raybow.store.locations import Location, for_reading
from raybow.store.policies import StoredPolicy, read_policy

if TYPE_CHECKING:
    from raybow.common.networks.network import Network

TOLERANCE = 1e-4
"""Of the values, or of their largest magnitude if that is above 1: float32 has seven digits."""
_CHECKED_OBSERVATIONS, _BATCH = 1_000, 50
_SAVED_MODEL = re.compile(
    r"(saved_model|fingerprint)\.pb|assets|variables(/variables\.(index|data-\d+-of-\d+))?"
)


@dataclass(frozen=True)
class Export:
    path: Path
    description: Path
    """A JSON file that lists the inputs and outputs, and what the caller has to do outside the model."""
    largest_difference: float
    """From the live policy's values, over 1,000 random observations."""


def export(
    directory: Location,
    format: Literal["savedmodel", "onnx"],
    out: Location,
    *,
    checkpoint: Which = "best",
    torso: str | None = None,
) -> Export:
    """Writes a run's policy as a model that needs neither raybow nor Ray.

    Args:
        directory: The run directory.
        format: `onnx` makes a file, and `savedmodel` a folder.
        out: That file or folder. An earlier export there is replaced.
        checkpoint: `best` is the version with the highest evaluation.
        torso: As for `load_policy`.

    Raises:
        UsageError: If there is no policy, an extra is missing or `out` cannot be used.
        RunError: If the exported model does not act as the policy does. Nothing is written then.
    """
    if format not in ("savedmodel", "onnx"):
        raise UsageError(f"The format must be savedmodel or onnx, not {format!r}.")
    path = local_path(out)
    (require_file_place if format == "onnx" else _require_saved_model_place)(path)
    description = Path(f"{path}.json")
    require_no_strangers_file(description, _is_description, "description of an export")
    with for_reading(directory) as run:
        stored, config = read_policy(run, checkpoint), run.read_config()
    if format == "onnx":
        import_extra("onnxruntime", "onnx")
    network = build_network(stored, torso)
    import tensorflow as tf

    from raybow.results import graphs

    # The model names no device, so the check would run it on a GPU, whose TF32 exceeds the tolerance.
    with tf.device(network.device), replacing(description) as new_description, replacing(path) as new_model:
        model = (graphs.write_onnx if format == "onnx" else graphs.write_saved_model)(network, new_model)
        difference = _check(model, network)
        new_description.write_text(json.dumps(_describe(stored, config, network), indent=2) + "\n")
    return Export(path, description, difference)


def _require_saved_model_place(folder: Path) -> None:
    if folder.is_symlink():
        raise UsageError(f"{folder} is a link. Name the folder that it leads to, or another --out.")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is no folder, and a SavedModel is one. Name another --out.")
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_symlink() or not _SAVED_MODEL.fullmatch(name) or not (folder / "saved_model.pb").exists():
            raise UsageError(
                f"{folder} is a folder that holds no earlier export of this kind, or other files too: "
                f"it has {name}. Name another --out."
            )


def _is_description(content: bytes) -> bool:
    try:
        description = json.loads(content)
    except ValueError:
        return False
    return isinstance(description, dict) and "outside_the_model" in description


def _check(model: Any, network: "Network") -> float:
    """The batches follow each other as the steps of episodes do. Each side keeps its own state."""
    from raybow.common.batch_policy import BatchPolicy
    from raybow.results.graphs import STATE, input_dtype, input_name

    spec, stack = network.architecture.spec, network.architecture.frame_stack
    policy, rng = BatchPolicy(network, _BATCH, exploring=True), np.random.default_rng(0)
    exported, largest = ExportedActions(spec.actions), 0.0
    no_noise = np.zeros((_BATCH, network.noise_size), np.float32)
    memory = models_memory = np.zeros((_BATCH, network.architecture.state_size), np.float32)
    for _ in range(_CHECKED_OBSERVATIONS // _BATCH):
        stacks = {
            e.name: _random(rng, e, stack, network).astype(input_dtype(network, e)) for e in spec.inputs
        }
        inputs = {input_name(network, name): x if stack > 1 else x[:, 0] for name, x in stacks.items()}
        mask = None
        if spec.masked:
            inputs[MASK], mask = _random_mask(rng, network)
        got_values, got_actions, *remembered = model(inputs | ({STATE: models_memory} if memory.size else {}))
        # Of values that are equal within the tolerance, either is right. So the policy follows the model.
        played = exported.numbers(got_actions)
        stacks = {entry.name: stacks[entry.name].astype(entry.dtype) for entry in spec.inputs}
        decision, state = policy.decide(stacks, mask, memory, no_noise, played)
        legal_values = decision.legal_values.numpy()
        values = legal_values if spec.mask_apart else decision.values.numpy()
        tolerance = TOLERANCE * max(1.0, np.abs(values).max())
        difference = float(np.abs(got_values - values).max())
        if not difference <= tolerance or exported.regrets(legal_values, played).max() > 2 * tolerance:
            raise RunError(
                f"The exported model differs from the policy, by up to {difference:.3g} in its values or in "
                "its actions, so nothing was written. With a torso of your own, try the other format."
            )
        largest, memory = max(largest, difference), state.memory
        models_memory = remembered[0] if remembered else memory
    return largest


def _random_mask(rng: np.random.Generator, network: "Network") -> tuple[np.ndarray, np.ndarray]:
    """As the model takes it, and as the policy does."""
    from raybow.results.graphs import input_shape, is_stacked

    spec, masks = network.architecture.spec, network.mask_format
    given = rng.random((_BATCH, *input_shape(network.architecture, spec.mask_entry))) < 0.5
    newest = given[:, -1] if is_stacked(network.architecture, spec.mask_entry) else given
    if spec.mask_form != "per part":
        return given, newest
    one_of_each_part = masks.starts + rng.integers(masks.sizes, size=(_BATCH, len(masks.sizes)))
    np.put_along_axis(newest, one_of_each_part, True, axis=1)
    return given, masks.read(newest, (_BATCH,))


def _random(rng: np.random.Generator, entry: Entry, stack: int, network: "Network") -> np.ndarray:
    """Values within an entry's bounds, or else like those that the network was trained on."""
    shape = (_BATCH, stack, *entry.shape)
    if entry.dtype in ("bool", "uint8") or (entry.bounds is not None and not entry.is_float):
        low, high = entry.bounds or (0, 1 if entry.dtype == "bool" else 255)
        return rng.integers(low, high, shape, entry.dtype, endpoint=True)
    mean, deviation = network.inputs[entry.name].scaler.typical()
    if mean.size == stack * entry.size:
        return rng.normal(mean.reshape(shape[1:]), deviation.reshape(shape[1:]), shape)
    return rng.normal(mean.mean(), deviation.mean(), shape)  # An image has them per channel.


def _describe(stored: StoredPolicy, config: Config, network: "Network") -> dict[str, Any]:
    from raybow.results.graphs import STATE, input_dtype, input_name, input_shape

    spec, stack = stored.architecture.spec, stored.architecture.frame_stack
    exported = ExportedActions(spec.actions)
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
            input_name(network, entry.name): {
                "shape": ["batch", *input_shape(stored.architecture, entry)],
                "dtype": input_dtype(network, entry),
                "path_in_observation": entry.path,
            }
            for entry in spec.entries
        },
        "outputs": {
            "q_values": {
                "shape": ["batch", spec.actions.count],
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
    if spec.game:
        describe_seats(description, stored.architecture, partial(input_name, network))
    if EnvSource(config.env.id).is_atari:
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
