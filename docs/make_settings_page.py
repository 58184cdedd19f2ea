"""Prints docs/settings.md, from the config classes and the presets."""

import json
from typing import Any

from raybow.settings import presets
from raybow.settings.keys import FIELDS

LAYERS = {"grids": presets.GRIDS, "pixels": presets.PIXELS} | {
    f"`{name}`": presets.PRESETS[name] for name in ("cartpole", "minatar", "atari")
}
MEASURED_LAYERS = {
    "vectors": presets.VECTORS,
    "small boards": presets.BOARDS,
    "short episodes": presets.SHORT_EPISODES,
}
ACTION_LAYERS = {
    "any": presets.PARTS,
    "continuous": presets.CONTINUOUS,
    "over two parts": presets.MANY_JOINTS,
    "long episodes": presets.LONG_EPISODES,
}
GAME_LAYERS = {
    "any": presets.GAMES,
    "moves at once": presets.SIMULTANEOUS,
    "minimax": presets.MINIMAX,
    "large minimax": presets.LARGE_MINIMAX,
    "rare rewards": presets.SPARSE_TEAM,
}


def cell(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def meaning(field: Any) -> str:
    return " ".join(field.description.split())


def table(layers: dict[str, dict[str, Any]]) -> list[str]:
    return [
        f"| key | {' | '.join(layers)} |",
        "|---" * (len(layers) + 1) + "|",
        *(
            f"| `{key}` | {' | '.join(cell(each[key]) if key in each else '' for each in layers.values())} |"
            for key in FIELDS
            if any(key in layer for layer in layers.values())
        ),
    ]


def page() -> str:
    lines = [
        "# Settings",
        "",
        "<!-- Made by: python docs/make_settings_page.py > docs/settings.md -->",
        "",
        "[Running](running.md#settings) says how to set these keys, and which defaults apply when.",
        "",
        "| key | default | meaning |",
        "|---|---|---|",
        *(
            f"| `{key}` | {'' if field.is_required() else cell(field.default)} | {meaning(field)} |"
            for key, field in FIELDS.items()
        ),
        "",
        "## What differs for images and in the presets",
        "",
        *table(LAYERS),
        "",
        "## What differs by measurement",
        "",
        "[How it learns](learning.md#defaults-by-measurement) says when each column applies.",
        "",
        *table(MEASURED_LAYERS),
        "",
        "## What differs for actions with values per part",
        "",
        "[Actions](actions.md#defaults) says when each column applies.",
        "",
        *table(ACTION_LAYERS),
        "",
        "## What differs for games",
        "",
        "[Games](games.md#defaults) says when each column applies.",
        "",
        *table(GAME_LAYERS),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
