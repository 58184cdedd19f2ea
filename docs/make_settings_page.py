"""Prints docs/settings.md, from the config classes and the presets."""

import json
from typing import Any

from raybow.settings.keys import FIELDS
from raybow.settings.presets import GRIDS, PIXELS, PRESETS

LAYERS = {"grids": GRIDS, "pixels": PIXELS} | {
    f"`{name}`": PRESETS[name] for name in ("cartpole", "minatar", "atari")
}


def cell(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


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
            f"| `{key}` | {'' if field.is_required() else cell(field.default)} | {field.description} |"
            for key, field in FIELDS.items()
        ),
        "",
        "## What differs for images and in the presets",
        "",
        f"| key | {' | '.join(LAYERS)} |",
        "|---" * (len(LAYERS) + 1) + "|",
        *(
            f"| `{key}` | {' | '.join(cell(each[key]) if key in each else '' for each in LAYERS.values())} |"
            for key in FIELDS
            if any(key in layer for layer in LAYERS.values())
        ),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
