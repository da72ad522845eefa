"""Seeded PCG64 generators, and a buffered stream of standard normal draws."""

import math
from typing import Any

import numpy as np

from pricing.common.validation import check_integer
from solvers.arrays import FloatArray
from solvers.jit import jit_inline

_BUFFER_SIZE = 2048


def create_generator(seed: int | None, *stream: int) -> np.random.Generator:
    """Return an independent generator for each `stream` of `seed`. None uses OS entropy."""
    entropy = None if seed is None else check_integer("seed", seed)
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(entropy, spawn_key=stream)))


@jit_inline
def convert_normal_to_uniform(normal: float) -> float:
    """Return the standard normal CDF at `normal`, which is uniform on (0, 1)."""
    return math.erfc(-normal / math.sqrt(2)) / 2


class NormalStream:
    """`width` standard normal draws for each round, buffered to amortize the cost of a call.

    The draws equal `create_generator(seed).standard_normal((rounds, width))`, as in a simulation.
    """

    def __init__(self, seed: int | None, width: int) -> None:
        self._generator = create_generator(seed)
        self._shape = (max(1, _BUFFER_SIZE // width), width)
        self._fill_buffer()

    def peek_draws(self) -> FloatArray:
        """Return this round's draws without consuming them, so a failed round consumes none."""
        draws: FloatArray = self._buffer[self._position]
        return draws

    def advance_round(self) -> None:
        """Consume this round's draws."""
        self._position += 1
        if self._position == self._shape[0]:
            self._fill_buffer()

    def get_state(self) -> dict[str, Any]:
        """Return JSON data for `set_state`. The 128-bit integers are hexadecimal strings."""
        integers = self._state_before_fill["state"]
        return {key: hex(value) for key, value in integers.items()} | {"position": self._position}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the position that `get_state` returned."""
        integers = {key: int(state[key], 16) for key in ("state", "inc")}
        self._generator.bit_generator.state = {**self._state_before_fill, "state": integers}
        self._fill_buffer()
        self._position = check_integer("position", state["position"], 0, self._shape[0] - 1)

    def _fill_buffer(self) -> None:
        self._state_before_fill = self._generator.bit_generator.state
        self._buffer = self._generator.standard_normal(self._shape)
        self._position = 0
