"""Redirects what a process prints, also from C."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def redirected(descriptor: int, to: int) -> Iterator[None]:
    with open(os.dup(descriptor), "wb") as original:
        os.dup2(to, descriptor)
        try:
            yield
        finally:
            os.dup2(original.fileno(), descriptor)
