"""Writes a run's `config.yaml`, and tells a file that was edited from one that was cut short."""

import re
from collections.abc import Iterable
from pathlib import Path

from raybow.common.config import Config
from raybow.common.errors import UsageError, warn
from raybow.settings import yaml_text
from raybow.settings.keys import Settings
from raybow.settings.migration import migrated_settings
from raybow.store.checkpoint import Checkpoint
from raybow.store.files import FORMAT, require_known_format


def config_text(config: Config) -> str:
    """The format comes last, so a file that has it is whole."""
    return yaml_text.dump(config.to_dict() | {"format": FORMAT})


def read_settings(path: Path, name: str, checkpoints: Iterable[Checkpoint]) -> Settings:
    """A file that was cut short gives way to a checkpoint's copy, if it is the beginning of that copy."""
    text = yaml_text.read_bytes(path)
    try:
        return _whole_settings(text, name)
    except UsageError:
        for checkpoint in checkpoints:
            copy = checkpoint.run.get("config_text", "").encode()
            if copy and copy.startswith(text.rstrip(b"\0")):
                warn(f"{name} is cut short. {checkpoint} has a whole copy, which is used.")
                return _whole_settings(copy, name)
        raise


def _whole_settings(text: bytes, name: str) -> Settings:
    content = yaml_text.parse(text, name)
    if not isinstance(content, dict) or not (content.get("format") or _ends_as_format_2(content, text)):
        raise UsageError(
            f"{name} is cut short, or is no run's config: it lacks its last line, `format: {FORMAT}`. Add "
            "what is missing, and then that line. Each checkpoint's manifest.json has the run's settings."
        )
    require_known_format(content.get("format", 2), name)
    try:
        return migrated_settings(content)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _ends_as_format_2(content: Settings, text: bytes) -> bool:
    """Formats 1 and 2 ended with `stop.seconds`."""
    stop = content.get("stop")
    cut_in_value = re.search(rb"seconds:[ \d.]*(n|nu|nul)?\Z", text)
    return isinstance(stop, dict) and "seconds" in stop and "format" not in content and not cut_in_value
