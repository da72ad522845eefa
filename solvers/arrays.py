"""Array type aliases, record dtypes and the max norm."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def compute_max_norm(array: FloatArray) -> float:
    """Return the largest absolute entry. On a small array, `argmax` is faster than `max`."""
    return abs(array.item(abs(array).argmax()))


def create_record_dtype(fields: list[tuple[str, str]]) -> np.dtype[Any]:
    """Return a structured dtype whose fields are attributes in kernels and in plain Python."""
    return np.dtype((np.record, fields))
