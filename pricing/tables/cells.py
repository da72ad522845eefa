"""Parsers for columns of flags, quantities and labels."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.tables.headers import normalize_label
from pricing.tables.numbers import (
    MAX_MAGNITUDE,
    NULL_TEXTS,
    infer_decimal_mark,
    parse_number_column,
)
from pricing.tables.table import Column
from solvers.arrays import BoolArray, FloatArray, IntArray

TRUE_TEXTS = ("true", "yes", "y", "t", "on", "x", "ja", "j", "wahr", "oui", "vrai", "si", "sí", "✓")
FALSE_TEXTS = (
    "false", "no", "n", "f", "off", "none", "-", "nein", "nee", "nej", "não", "falsch", "non",
    "faux", "falso", "regular",
)  # fmt: skip
TOTAL_PATTERN = (
    r"(grand |sub-? ?)?(totals?|sum|summe|gesamt|gesamtsumme|totaal|totale)( général)?:?"
)
ERROR_PATTERN = r"#(n/a|name\?|(div/0|ref|value|num|null|spill|calc|wert|bezug|zahl)!|nv|#+)"
"""The error values of spreadsheets, and the "####" of a narrow column."""

_NO_PROMOTION = (
    "(no|not|non|kein|keine)[ _-].*|n/?a|nan|null|#n/a|[\u2013\u2014.-]+|nopromo(tion)?"
    r"|(regular|reg|normal|standard|base|baseline|full|list|everyday)([ _-]?price)?|inactive"
)
_UNCERTAIN = rf"\?+|tb[acd]|unknown|maybe|unsure|error|{ERROR_PATTERN}"


class Labels(NamedTuple):
    """Distinct labels in alphabetical order, and each row's index among them."""

    labels: list[str]
    codes: IntArray


def parse_booleans(column: Column) -> FloatArray:
    """Return each distinct value as 1 for a yes, 0 for a no or an empty cell, or else NaN."""
    texts = column.get_texts()
    texts = texts.mask(texts.isin(NULL_TEXTS), "").str.lower()
    return np.select([texts.isin(TRUE_TEXTS), texts.isin((*FALSE_TEXTS, ""))], [1.0, 0.0], np.nan)


def parse_quantities(column: Column, decimal: str | None, separator: str) -> FloatArray:
    """Return each row's number, 1 or 0 in a column of yes and no, or NaN for an empty cell."""
    parsed = parse_number_column(column)
    if not np.isnan(booleans := parse_booleans(column)).any():
        return np.where(parsed.is_empty, np.nan, booleans)[column.codes]
    return parsed.resolve_numbers(decimal, infer_decimal_mark([parsed], separator))


def parse_flags(column: Column) -> FloatArray:
    """Return each row's absolute number, 0 for a no, and 1 for a yes or a promotion's name.

    Raises:
        ValueError: A cell is an error value or an uncertain word such as "TBC".
    """
    values, is_name = classify_flags(column)
    return np.where(is_name, 1.0, values)[column.codes]


def classify_flags(column: Column) -> tuple[FloatArray, BoolArray]:
    """Return each distinct value as a flag or depth, and which values are other words."""
    parsed = parse_number_column(column)
    numbers = np.abs(np.where(np.isnan(parsed.with_point), parsed.with_comma, parsed.with_point))
    if not column.is_text:
        return np.nan_to_num(numbers, posinf=1), np.zeros(len(numbers), dtype=bool)
    texts = column.get_texts().str.lower()
    values = np.where(numbers <= MAX_MAGNITUDE, numbers, parse_booleans(column))
    values[texts.str.fullmatch(_NO_PROMOTION).to_numpy()] = 0
    if (is_uncertain := np.isnan(values) & texts.str.fullmatch(_UNCERTAIN).to_numpy()).any():
        raise column.build_error(is_uncertain, "is neither yes nor no. Correct the cell.")
    return values, np.isnan(values)


def parse_labels(column: Column, *, ignore_case: bool = True) -> Labels:
    """Merge spellings that `normalize_label` equates, and label each by its commonest spelling.

    With `ignore_case=False`, spellings that differ in case stay apart.
    """
    texts = [unicodedata.normalize("NFC", text) for text in column.get_texts().tolist()]
    keys = [(normalize_label(text), "" if ignore_case else _get_case(text)) for text in texts]
    counts = np.bincount(column.codes, minlength=len(texts))
    labels: dict[tuple[str, str], str] = {}
    for key, _, text in sorted(zip(keys, (-counts).tolist(), texts, strict=True)):
        labels.setdefault(key, text)
    indices = {key: index for index, key in enumerate(labels)}
    codes = np.array([indices[key] for key in keys], dtype=np.int64)
    return Labels(list(labels.values()), codes[column.codes])


def _get_case(text: str) -> str:
    return "".join(filter(str.isalpha, text))


def join_columns(columns: Sequence[Column]) -> Column:
    """Return one column whose text is the non-empty cells of `columns`, joined by " - "."""
    joined = columns[0]
    for column in columns[1:]:
        codes, pairs = pd.factorize(joined.codes * len(column.values) + column.codes)
        left, right = np.divmod(pairs, len(column.values))
        parts = zip(joined.get_texts().take(left), column.get_texts().take(right), strict=True)
        joined = joined._replace(
            heading=f"{joined.heading}, {column.heading}",
            values=pd.Series([" - ".join(filter(None, pair)) for pair in parts], dtype="str"),
            codes=codes,
        )
    return joined
