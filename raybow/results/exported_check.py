"""Compares an exported model with the policy that it was made from, on random observations."""

import numpy as np

from raybow.common import ragged
from raybow.common.batch_policy import BatchPolicy
from raybow.common.errors import RunError
from raybow.common.networks.network import Network
from raybow.common.specs.env_spec import MASK, Entry, EnvSpec
from raybow.results.exported_actions import ExportedActions
from raybow.results.graphs import STATE, Model, ModelInput, model_inputs

TOLERANCE = 1e-4
"""Of the values, or of their largest magnitude if that is above 1: float32 has seven digits."""
_EPISODES, _STEPS, _MOST_ROWS = 50, 20, 7


def check(model: Model, network: Network) -> float:
    """Returns the largest difference in the values. The model and the policy each keep their own state."""
    spec, described, typical = network.architecture.spec, model_inputs(network), network.typical_inputs()
    policy, rng = BatchPolicy(network, _EPISODES, exploring=True, valued=True), np.random.default_rng(0)
    exported, largest = ExportedActions(spec.actions), 0.0
    no_noise = np.zeros((_EPISODES, network.noise_size), np.float32)
    memory = models_memory = np.zeros((_EPISODES, network.architecture.state_size), np.float32)
    for _ in range(_STEPS):
        inputs, stacks, mask = {STATE: models_memory} if memory.size else {}, {}, None
        rows, links = _random_rows(rng, spec), {each.edges[0]: each for each in spec.sets if each.edges}
        for entry in spec.inputs:
            name, _, dtype, stacked = described[entry.name]
            if entry.name in links:
                x = rng.integers(rows[links[entry.name].entries[0]], size=(_EPISODES, 1, rows[entry.name], 2))
            else:
                moments = typical[entry.name]
                x = _random_stacks(
                    rng, entry, *moments.repeat(rows[entry.name], 2) if entry.in_set else moments
                )
            inputs[name] = (x := x.astype(dtype)) if stacked else (x := x.astype(dtype))[:, 0]
            x = x.astype(entry.dtype)
            stacks[entry.name] = ragged.of(list(x[:, 0]))[:, None] if entry.ragged else x
        if spec.masked:
            inputs[MASK], mask = _random_mask(rng, network, described[MASK])
        elif spec.pointer:
            mask = np.ones((_EPISODES, network.mask_format.size), bool)
        got_values, got_actions, *remembered = model(inputs)
        # Of values that are equal within the tolerance, either is right. So the policy follows the model.
        played = exported.numbers(got_actions)
        decision, state = policy.decide(stacks, mask, memory, no_noise, played)
        legal_values = decision.legal_values.numpy()
        values = legal_values if spec.mask_apart else decision.values.numpy()
        tolerance = TOLERANCE * max(1.0, np.abs(values).max())
        difference = float(np.abs(got_values - values).max())
        alike = difference <= tolerance and exported.regrets(legal_values, played).max() <= 2 * tolerance
        if exported.proposed.any():
            own = policy.decide(stacks, mask, memory, no_noise, np.where(exported.proposed, -1, played))[0]
            alike &= (
                np.abs(own.actions.numpy() - played) <= 1 + TOLERANCE * np.array(spec.actions.levels)
            ).all()
        if not alike:
            raise RunError(
                f"The exported model differs from the policy, by up to {difference:.3g} in its values or in "
                "its actions, so nothing was written. With a torso of your own, try the other format."
            )
        largest, memory = max(largest, difference), state.memory
        models_memory = remembered[0] if remembered else memory
    return largest


def _random_rows(rng: np.random.Generator, spec: EnvSpec) -> dict[str, int]:
    """How many each entry of a set gets."""
    rows: dict[str, int] = {}
    for each in spec.sets:
        most = _MOST_ROWS
        if each == spec.pointed and spec.pointer and spec.actions.pointer is not None:
            most = min(most, spec.actions.sizes[spec.actions.pointer] - spec.pointer.plain)
        count = spec.entry(each.entries[0]).shape[0] if each.padding is not None else rng.integers(most) + 1
        rows |= dict.fromkeys(each.entries, int(count)) | dict.fromkeys(
            each.edges, int(rng.integers(_MOST_ROWS))
        )
    return rows


def _random_mask(
    rng: np.random.Generator, network: Network, described: ModelInput
) -> tuple[np.ndarray, np.ndarray]:
    """A random mask in two forms: as the model takes it, and as the policy does."""
    masks = network.mask_format
    given = rng.random((_EPISODES, *(length or masks.size for length in described.shape))) < 0.5
    if network.architecture.spec.pointer:  # The first row is there.
        given[:, [0] if masks.joint else masks.starts] = True
    newest = given[:, -1] if described.stacked else given
    if network.architecture.spec.mask_form != "per part":
        return given, newest
    one_of_each_part = masks.starts + rng.integers(masks.sizes, size=(_EPISODES, len(masks.sizes)))
    np.put_along_axis(newest, one_of_each_part, True, axis=1)
    return given, masks.read(newest, (_EPISODES,))


def _random_stacks(
    rng: np.random.Generator, entry: Entry, mean: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    """Values within an entry's bounds, or else like those that the network was trained on."""
    shape = (_EPISODES, *mean.shape)
    if entry.dtype in ("bool", "uint8") or (entry.bounds is not None and not entry.is_float):
        low, high = entry.bounds or (0, 1 if entry.dtype == "bool" else 255)
        return rng.integers(low, high, shape, entry.dtype, endpoint=True)
    return rng.normal(mean, deviation, shape)
