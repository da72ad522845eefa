"""Argument validation. Each check returns the converted value, or raises a ValueError naming it."""

import math
import operator
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np

from solvers.arrays import FloatArray

# Far above any price, count or covariate, and far enough below overflow to square and sum.
MAX_MAGNITUDE = 1e30
MAX_SUGGESTIONS = 16


def check_float(
    name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> float:
    """Return `value` as a finite float from `minimum` to `maximum`."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be a number, not {value!r}.") from None
    if not math.isfinite(result):
        raise ValueError(f"{name} must be finite, not {result}.")
    if not minimum <= result <= maximum:
        raise ValueError(f"{name} must be {_format_range(minimum, maximum)}, not {result:g}.")
    return result


def check_positive(name: str, value: Any) -> float:
    """Return `value` as a finite float above zero."""
    result = check_float(name, value)
    if result <= 0:
        raise ValueError(f"{name} must be above 0, not {result:g}.")
    return result


def check_scale(name: str, value: Any) -> float:
    """Return a scale parameter as a positive float whose square neither under- nor overflows."""
    return check_float(name, check_positive(name, value), 1 / MAX_MAGNITUDE, MAX_MAGNITUDE)


def check_integer(name: str, value: Any, minimum: int = 0, maximum: float = math.inf) -> int:
    """Return `value` as an int from `minimum` to `maximum`. Floats such as 3.0 are accepted."""
    try:
        result = int(value) if isinstance(value, float) and value.is_integer() else value
        result = operator.index(result)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, not {value!r}.") from None
    if not minimum <= result <= maximum:
        raise ValueError(f"{name} must be {_format_range(minimum, maximum)}, not {result:,}.")
    return result


def check_array(name: str, values: Any, shape: tuple[int | None, ...]) -> FloatArray:
    """Return a finite, C-contiguous copy of `values`. None in `shape` allows any length."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must hold numbers only, in rows of equal length.") from None
    if array.size == 0 and array.ndim == 1 and shape[:1] == (None,):
        array = array.reshape([length or 0 for length in shape])
    lengths = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(length not in (None, actual) for length, actual in lengths):
        expected = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} must have the shape ({expected}), not {array.shape}.")
    if array.size and not np.abs(array).max() <= MAX_MAGNITUDE:
        index = np.argwhere(~(np.abs(array) <= MAX_MAGNITUDE))[0]
        check_float(f"{name}{index.tolist()}", array[tuple(index)], -MAX_MAGNITUDE, MAX_MAGNITUDE)
    return array


def get_nesting_depth(value: Any) -> int:
    """Return the number of dimensions of nested sequences, following the first item of each."""
    depth = 0
    while isinstance(value, list | tuple | np.ndarray) and np.iterable(value) and len(value):
        depth, value = depth + 1, value[0]
    return depth


def ensure_list(value: Any) -> Any:
    """Wrap `value` in a list unless it is already a list or a tuple."""
    return value if isinstance(value, list | tuple) else [value]


def format_suggestion(invalid: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice closest to `invalid`, or else lists the choices."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    if matches := get_close_matches(str(invalid).casefold(), by_casefold, n=1):
        return f'Did you mean "{by_casefold[matches[0]]}"?'
    names = list(by_casefold.values())
    if not names:
        return "There are none to choose from."
    ending = ", ..." if len(names) > MAX_SUGGESTIONS else "."
    return f"Choose from: {', '.join(names[:MAX_SUGGESTIONS])}{ending}"


def _format_range(minimum: float, maximum: float) -> str:
    if math.isinf(maximum):
        return f"at least {minimum:,.12g}"
    if math.isinf(minimum):
        return f"at most {maximum:,.12g}"
    return f"between {minimum:,.12g} and {maximum:,.12g}"
