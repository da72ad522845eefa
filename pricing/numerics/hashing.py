"""Counter-based random numbers: each draw is a hash of its key, whatever other keys there are."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from solvers.arrays import FloatArray, IntArray

HashArray = NDArray[np.uint64]


def hash_keys(seed: int, keys: Iterable[Iterable[object]]) -> HashArray:
    """Return a 64-bit BLAKE2 digest of `seed` and each key. The caller normalises any labels."""
    texts = ("\0".join(map(str, (seed, *key))).encode(errors="replace") for key in keys)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, dtype="<u8")


def draw_uniform(seed: int, keys: Iterable[Iterable[object]]) -> FloatArray:
    """Return two uniform draws in (0, 1) for each key, with shape (keys, 2)."""
    return np.asarray((hash_keys(seed, keys).view("<u4").reshape(-1, 2) + 0.5) / 2**32)


def draw_normal(seed: int, keys: Iterable[Iterable[object]]) -> FloatArray:
    """Return two standard normal draws for each key, by the Box-Muller transform."""
    first, second = draw_uniform(seed, keys).T
    radius, angle = np.sqrt(-2 * np.log(first)), 2 * np.pi * second
    return np.asarray(radius[:, None] * np.c_[np.cos(angle), np.sin(angle)])


def draw_signs(hashes: HashArray, counters: IntArray) -> FloatArray:
    """Return -1 or 1 for each pair of hash and counter: the top bit of SplitMix64's output."""
    state = hashes + counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(2.0 * (state >> np.uint64(63)) - 1)
