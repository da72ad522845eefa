"""Covariates that are numbers or categories. Categories are one-hot encoded as they appear."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from pricing.common.labeled_inputs import LabeledReader
from pricing.common.validation import MAX_MAGNITUDE, check_integer
from solvers.arrays import FloatArray

MAX_COVARIATES = 2000
MAX_CATEGORIES = 500


class CovariateReader(LabeledReader):
    """Converts covariates to a model's features. Immutable: `fit_categories` returns a new reader.

    A covariate is categorical if its first observed values are text. Its first category takes the
    covariate's own feature, and each later one is appended, so no feature ever moves.

    Args:
        names: The covariates' names. An integer stands for x1, x2 and so on.
        categories: Pairs of a covariate's index and a category, in order of appearance.
        is_fitted: Whether anything has been observed, which fixes each covariate's type.

    Attributes:
        feature_names: The name of each feature, such as "heat" or "device=ios".
        feature_sources: The index of the covariate of each feature.
    """

    def __init__(
        self,
        names: Iterable[str] | int,
        categories: Iterable[tuple[int, str]] = (),
        is_fitted: bool = False,
    ) -> None:
        super().__init__("covariate", _check_names(names))
        self.categories, self.is_fitted = tuple(categories), is_fitted
        self._features_by_category: dict[int, dict[str, int]] = {}
        feature_names, sources = list(self.names), list(range(len(self)))
        for index, category in self.categories:
            check_integer("The covariate of a category", index, 0, len(self) - 1)
            features = self._features_by_category.setdefault(index, {})
            if features:
                feature_names.append("")
                sources.append(index)
            features[category] = len(sources) - 1 if features else index
            feature_names[features[category]] = f"{self.names[index]}={category}"
            if len(features) > MAX_CATEGORIES:
                raise ValueError(
                    f'The covariate "{self.names[index]}" has more than {MAX_CATEGORIES} '
                    'categories. Merge the rare ones into one, such as "other".'
                )
        check_integer("The number of covariates and categories", len(sources), 0, MAX_COVARIATES)
        self.feature_names, self.feature_sources = tuple(feature_names), tuple(sources)

    def read_values(self, values: Any) -> FloatArray:
        """Return validated features of shape (features,), or (rows, features) for a batch.

        A category that `fit_categories` has not seen sets none of the indicators.
        """
        if hasattr(values, "keys"):
            values = self._select_rows(values)
        if self.categories:
            return self._encode_table(self._build_table(values))
        try:
            rows = np.array(() if values is None else values, dtype=np.float64, order="C", ndmin=1)
        except (TypeError, ValueError, OverflowError):
            return self._encode_table(self._build_table(values))
        if rows.shape != self._shape or not math.hypot(*rows.tolist()) <= MAX_MAGNITUDE:
            self._check_shape(rows)
            self.check_range("The value", rows, -MAX_MAGNITUDE)
        return rows

    def fit_categories(self, values: Any) -> "CovariateReader":
        """Return a reader that also knows the categories in `values`, or self if none is new."""
        if self.is_fitted and not self.categories:
            return self
        table = self._build_table(self._select_rows(values) if hasattr(values, "keys") else values)
        table, new_categories = np.atleast_2d(table), []
        for index in self._find_categorical(table):
            known = self._features_by_category.get(index, {})
            labels = dict.fromkeys(self._check_labels(table, index))
            new_categories += [(index, str(label)) for label in labels if label not in known]
        if not new_categories and (self.is_fitted or not len(table)):
            return self
        return CovariateReader(self.names, [*self.categories, *new_categories], is_fitted=True)

    def _select_rows(self, values: Any) -> Any:
        """Return labeled `values` as a row, or as an array of rows, in the order of `names`."""
        columns = self.select_values("covariates", values)
        if all(isinstance(column, int | float | str) for column in columns):
            return columns
        try:
            arrays = np.broadcast_arrays(*map(_convert_column, columns))
        except ValueError:
            raise ValueError("A batch needs equal lengths, but the covariates differ.") from None
        return np.stack(arrays, axis=-1)

    def _build_table(self, values: Any) -> Any:
        table = _convert_column(() if values is None else values)
        self._check_shape(table := np.atleast_1d(table))
        return table

    def _find_categorical(self, table: Any) -> Iterable[int]:
        """Return the indices of the categorical covariates, inferred from `table` if not fitted."""
        if self.is_fitted or table.dtype != object:
            return self._features_by_category
        indices = []
        for index, column in enumerate(table.T.tolist()):
            labels = [value for value in column if isinstance(value, str) and not _is_number(value)]
            if labels and any(map(_is_number, column)):
                raise ValueError(
                    f'The covariate "{self.names[index]}" mixes numbers with text such as '
                    f'{labels[0]!r:.40}. Give only numbers, or only text such as "size 10".'
                )
            indices += [index] if labels else []
        return indices

    def _check_labels(self, table: Any, index: int) -> list[str]:
        labels: list[str] = table[:, index].tolist()
        for row, label in enumerate(labels):
            if not isinstance(label, str):
                self._reject_value(
                    table, row, index, 'text, such as "unknown" for a missing category'
                )
        return labels

    def _encode_table(self, table: Any) -> FloatArray:
        rows = np.atleast_2d(table)
        features = np.zeros((len(rows), len(self.feature_names)))
        categorical = self._find_categorical(rows)
        for index in range(len(self)):
            if index in categorical:
                known = self._features_by_category.get(index, {})
                for row, label in enumerate(self._check_labels(rows, index)):
                    if label in known:
                        features[row, known[label]] = 1.0
                continue
            try:
                features[:, index] = rows[:, index]
            except (TypeError, ValueError, OverflowError):
                row = [*map(_is_number, rows[:, index])].index(False)
                self._reject_value(rows, row, index, "a number")
        features = features if table.ndim == 2 else features[0]
        if not np.abs(features).max(initial=0) <= MAX_MAGNITUDE:
            self.check_range("The value", features[..., : len(self)], -MAX_MAGNITUDE)
        return features

    def _reject_value(self, table: Any, row: int, index: int, expected: str) -> NoReturn:
        label = self.format_label("covariates: the value", index, row if len(table) > 1 else None)
        raise ValueError(f"{label} must be {expected}, not {table[row].tolist()[index]!r:.40}.")

    def _check_shape(self, rows: Any) -> None:
        if rows.ndim > 2 or rows.shape[-1:] != self._shape:
            names = ", ".join(self.names) or "this pricer has no covariates"
            expected = f"{len(self)} value{'s' * (len(self) != 1)} ({names:.200})"
            actual = rows.shape[-1] if rows.ndim <= 2 else f"the shape {rows.shape}"
            raise ValueError(f"Each row of covariates needs {expected}, not {actual}.")


def _check_names(names: Any) -> Sequence[str]:
    if isinstance(names, Integral):
        return [f"x{i + 1}" for i in range(check_integer("covariates", names, 0, MAX_COVARIATES))]
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else [*names]
    check_integer("The number of covariates", len(listed), 0, MAX_COVARIATES)
    for name in listed:
        if not isinstance(name, str):
            raise ValueError(f"covariates must be a list of names, but it holds {name}.")
    return list(map(str, listed))


def _convert_column(values: Any) -> Any:
    """Return a numeric array if `values` has a numeric dtype, and an object array otherwise."""
    is_numeric = getattr(getattr(values, "dtype", None), "kind", "O") in "biuf"
    return np.asarray(values, None if is_numeric else object)


def _is_number(value: Any) -> bool:
    try:
        return not math.isnan(float(value))
    except (TypeError, ValueError, OverflowError):
        return False
