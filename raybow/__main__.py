"""The `raybow` command, and `python -m raybow`."""

import gc
import sys

from raybow.common.tensorflow.lazy_api import import_lazily
from raybow.runtime.ray.head_start import head_start

_WITHOUT_A_PRIVATE_RAY = ("--inline", "--address", "--dry-run", "--seeds", "--help")


def main() -> None:
    words = sys.argv[1:]
    trains = words[:1] in (["train"], ["resume"])
    with head_start(trains and not any(word.startswith(_WITHOUT_A_PRIVATE_RAY) for word in words)):
        import_lazily()
        from raybow import cli

        try:
            cli.main()
        finally:
            gc.freeze()  # Python's last collections would take a third of a second.


if __name__ == "__main__":
    main()
