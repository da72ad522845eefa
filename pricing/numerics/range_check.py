"""Compiled range checks of arrays, for inputs that are validated in every round."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from pricing.common.validation import MAX_MAGNITUDE, check_array
from solvers.arrays import FloatArray
from solvers.jit import compile_kernel, jit_kernel


def check_array_view(name: str, values: Any, shape: tuple[int | None, ...]) -> FloatArray:
    """Like `check_array`, but copy only if needed. Only the first length may be None."""
    try:
        array = np.asarray(values, np.float64, order="C")
        has_shape = array.ndim == len(shape) and array.shape[-1] == shape[-1]
        if has_shape and build_range_check()(array.ravel(), -MAX_MAGNITUDE):
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    return check_array(name, values, shape)


@cache
def build_range_check() -> Callable[[FloatArray, float], bool]:
    """Return a test that a contiguous vector lies between a minimum and `MAX_MAGNITUDE`."""
    return compile_kernel(_is_in_range, np.zeros(1), 0.0)


@jit_kernel
def _is_in_range(values: FloatArray, minimum: float) -> bool:
    valid_count = 0
    for i in range(len(values)):
        valid_count += (minimum <= values[i]) & (values[i] <= MAX_MAGNITUDE)
    return valid_count == len(values)
