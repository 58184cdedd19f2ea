"""Exports a stored policy, and checks the result against the live one before it is put in place."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from raybow.common.errors import UsageError
from raybow.common.utils.extras import import_extra
from raybow.results.loading import Which, build_network
from raybow.results.output import local_path, replacing, require_file_place, require_no_strangers_file
from raybow.store.locations import Location, for_reading
from raybow.store.policies import read_policy

_SAVED_MODEL = re.compile(
    r"(saved_model|fingerprint)\.pb|assets|variables(/variables\.(index|data-\d+-of-\d+))?"
)


@dataclass(frozen=True)
class Export:
    path: Path
    description: Path
    """A JSON file that lists the inputs and outputs, and what the caller has to do outside the model."""
    largest_difference: float
    """The largest difference from the live policy's values, over 1,000 random observations."""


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
    from raybow.results.exported_check import check
    from raybow.results.exported_description import describe

    # The model names no device, so the check would run it on a GPU, whose TF32 exceeds the tolerance.
    with tf.device(network.device), replacing(description) as new_description, replacing(path) as new_model:
        model = (graphs.write_onnx if format == "onnx" else graphs.write_saved_model)(network, new_model)
        difference = check(model, network)
        new_description.write_text(json.dumps(describe(stored, config, network), indent=2) + "\n")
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
