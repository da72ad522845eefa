"""Conversion of per-product, per-resource and per-covariate arguments to arrays.

A caller gives such values in order, by name (a mapping, Series or DataFrame), or once for all.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from pricing.common.text import escape_control_characters
from pricing.common.validation import MAX_MAGNITUDE, check_float, format_suggestion
from solvers.arrays import FloatArray

UNNAMED = ("",)
"""The names of a single product or resource that the caller did not name."""


class LabeledReader:
    """Reads one value per name. Each method's `parameter` is the argument that errors name.

    Args:
        noun: What the names denote, such as "product".
        names: The distinct names, in the order of the returned arrays.
    """

    def __init__(self, noun: str, names: Iterable[str]) -> None:
        self.noun, self.names = noun, tuple(names)
        self._name_set, self._shape = frozenset(self.names), (len(self.names),)
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f"The {noun} {_quote_text(name)} is named {count} times.")

    def __len__(self) -> int:
        return len(self.names)

    def is_labeled(self, values: Any) -> bool:
        """Return whether `values` is keyed by name. The row numbers of a Series are not names."""
        if not hasattr(values, "keys"):
            return False
        if isinstance(values, Mapping):
            return True
        keys = values.keys()
        is_numbered = all(isinstance(key, Integral) for key in keys)
        return self.names != UNNAMED and (not is_numbered or set(map(str, keys)) == self._name_set)

    def select_values(self, parameter: str, values: Any, defaults: Any = None) -> list[Any]:
        """Return one entry per name. Unlabeled `values` is repeated; `defaults` fills gaps."""
        if type(values) is dict and values.keys() == self._name_set:
            return [values[name] for name in self.names]
        if not self.is_labeled(values):
            return [values] * len(self)
        keys = {str(key): key for key in values.keys()}  # noqa: SIM118
        # A table, or a complete row of one, may have other columns. Elsewhere they are typos.
        is_partial_row = defaults is not None and not hasattr(values, "columns")
        for name in keys if isinstance(values, Mapping) or is_partial_row else ():
            if name not in self._name_set:
                hint = format_suggestion(name, filter(None, self.names))
                raise ValueError(
                    f"{parameter}: there is no {self.noun} {_quote_text(name)}. {hint}"
                )
        for name in self.names if defaults is None else ():
            if name not in keys:
                raise ValueError(f"{parameter}: the {self.noun} {_quote_text(name)} is missing.")
        return [values[keys[n]] if n in keys else defaults[i] for i, n in enumerate(self.names)]

    def read_rows(self, parameter: str, values: Any, allow_scalar: bool = False) -> FloatArray:
        """Return a copy of shape (names,), or (rows, names) for a batch, with unchecked values."""
        if self.is_labeled(values):
            rows = self.stack_columns(parameter, self.select_values(parameter, values))
        else:
            rows = convert_to_array(parameter, values)
        if rows.ndim == 0 and allow_scalar:
            return np.full(self._shape, rows)
        if rows.ndim > 2 or rows.shape[-1:] != self._shape:
            raise ValueError(
                f"{parameter} needs one number for each of the {len(self)} {self.noun}s, "
                f"not the shape {rows.shape}."
            )
        return rows

    def read_row(self, parameter: str, values: Any, minimum: float) -> FloatArray:
        """Return a copy of shape (names,) whose entries are finite and at least `minimum`."""
        row = self.read_rows(parameter, values)
        if row.ndim != 1:
            raise ValueError(f"{parameter} must be one row, not the shape {row.shape}.")
        self.check_range(parameter, row, minimum)
        return row

    def read_amounts(self, parameter: str, values: Any, defaults: Any = None) -> FloatArray:
        """Return one nonnegative number per name. `defaults` replaces missing entries and None."""
        defaults = None if defaults is None else np.broadcast_to(defaults, self._shape)
        if self.is_labeled(values):
            values = self.select_values(
                parameter, values, None if defaults is None else [None] * len(self)
            )
        amounts = convert_to_array(parameter, values)
        if amounts.shape not in ((), self._shape):
            raise ValueError(
                f"{parameter} needs one number, or one for each of {len(self)} {self.noun}s."
            )
        is_missing = np.equal(np.array(values, object), None) & (defaults is not None)  # type: ignore[call-overload]
        amounts = np.full(self._shape, np.where(is_missing, 0.0, amounts))
        self.check_range(parameter, amounts, 0.0)
        return amounts if defaults is None else np.where(is_missing, defaults, amounts)

    def stack_columns(self, parameter: str, columns: Sequence[Any]) -> FloatArray:
        """Return one number or column per name as an array of shape (names,) or (rows, names)."""
        if all(isinstance(column, int | float | None) for column in columns):
            return convert_to_array(parameter, columns)
        arrays = [convert_to_array(parameter, column) for column in columns]
        if len({array.shape for array in arrays if array.ndim}) > 1:
            raise ValueError(f"A batch needs equal lengths, but the columns of {parameter} differ.")
        return np.stack(np.broadcast_arrays(*arrays), axis=-1)

    def check_range(self, parameter: str, rows: FloatArray, minimum: float) -> None:
        """Raise a ValueError for the first entry outside [`minimum`, `MAX_MAGNITUDE`]."""
        for index in np.argwhere(~((rows >= minimum) & (rows <= MAX_MAGNITUDE)))[:1]:
            label = self.format_label(parameter, index[-1], index[0] if rows.ndim == 2 else None)
            check_float(label, rows[tuple(index)], minimum, MAX_MAGNITUDE)

    def format_label(self, parameter: str, index: int, row: int | None = None) -> str:
        """Return the subject of an error message, such as 'units of "cola" in row 3'."""
        name = f" of {_quote_text(self.names[index])}" if self.names[index] else ""
        return parameter + name + ("" if row is None else f" in row {row}")

    def label_values(self, values: Sequence[Any]) -> Any:
        """Return a dict by name, or the only value if it is unnamed."""
        return values[0] if self.names == UNNAMED else dict(zip(self.names, values, strict=True))


def convert_to_array(parameter: str, values: Any) -> FloatArray:
    """Return a C-contiguous copy of `values`, of any shape. None becomes NaN."""
    try:
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{parameter} must hold numbers only, in rows of equal length.") from None


def _quote_text(name: str) -> str:
    return f'"{escape_control_characters(name)}"'
