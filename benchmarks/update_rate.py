"""Updates per second of the compiled update alone, with no Ray, no replay and no actor.

Usage: python benchmarks/update_rate.py PRESET [KEY=VALUE ...]
"""

import sys

from raybow.runtime.builders import import_tensorflow_for
from raybow.runtime.probe import block_of_updates, timed
from raybow.settings import yaml_text
from raybow.settings.resolve import resolve

SECONDS = 3


def main(preset: str, *assignments: str) -> None:
    overrides = {key: yaml_text.parse(value, key) for key, value in (a.split("=", 1) for a in assignments)}
    plan = resolve(preset, None, overrides)
    import_tensorflow_for(plan, "learner", inline=False)
    print(f"{plan.config.learner.block_updates / timed(block_of_updates(plan), SECONDS).clock:.1f} updates/s")


if __name__ == "__main__":
    main(*sys.argv[1:])
