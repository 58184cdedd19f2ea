"""Derives every random stream of a run from its one seed."""

import zlib

import numpy as np


def _sequence(seed: int, purpose: str, path: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *path))


def generator(seed: int, purpose: str, *path: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, path))


def env_seeds(seed: int, purpose: str, *path: int, count: int) -> list[int]:
    """Seeds of 31 bits, which every simulator's integer type can hold."""
    return [int(word) >> 1 for word in _sequence(seed, purpose, path).generate_state(count)]
