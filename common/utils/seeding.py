"""Derives every random stream of a run from its one seed."""

import contextlib
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np


def _sequence(seed: int, purpose: str, path: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *path))


def generator(seed: int, purpose: str, *path: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, path))


def env_seeds(seed: int, purpose: str, *path: int, count: int) -> list[int]:
    """Seeds of 31 bits, which every simulator's integer type can hold."""
    return [int(word) >> 1 for word in _sequence(seed, purpose, path).generate_state(count)]


def global_state(seed: int | None = None) -> tuple[Any, Any]:
    """The states of Python's and NumPy's global generators: the present ones, or those from a seed."""
    if seed is None:
        return random.getstate(), np.random.get_state()
    return random.Random(seed).getstate(), np.random.RandomState(seed).get_state()


def set_global_state(state: tuple[Any, Any]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    before = global_state()
    try:
        yield
    finally:
        set_global_state(before)
