"""Column lookup by heading, insensitive to case, spacing, punctuation and units."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from pricing.common.validation import format_suggestion


def normalize_label(text: object) -> str:
    """Return `text` in NFKC form and case-folded, with single spaces and no final full stop."""
    normalized = " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())
    return normalized.removesuffix(".") or normalized


def normalize_heading(heading: str) -> str:
    """Return the letters and digits of a heading, without a unit such as "(EUR)" or "[kg]"."""
    return _normalize_short_heading(heading[:200])


def find_matching_columns(name: str, headings: Sequence[str]) -> list[int]:
    """Return the indices of the headings that match `name` under the strictest normalization."""
    for normalize in (str, normalize_label, _keep_alphanumeric, normalize_heading):
        key = normalize(name)
        if key and (indices := [i for i, text in enumerate(headings) if normalize(text) == key]):
            return indices
    return []


def get_column_index(name: str, headings: Sequence[str], source: str) -> int:
    """Return the index of the column `name`, or raise ValueError if it is absent or ambiguous."""
    indices = find_matching_columns(name, headings)
    if not indices:
        raise ValueError(
            f'{source} has no column "{name}". {format_suggestion(name, filter(None, headings))}'
        )
    if len(indices) > 1:
        matches = " and ".join(f'"{headings[index]}"' for index in indices[:2])
        raise ValueError(f"{source} has columns {matches}. Name one exactly, or rename the other.")
    return indices[0]


def _keep_alphanumeric(heading: str) -> str:
    return re.sub(r"[\W_]", "", normalize_label(heading))


@lru_cache(maxsize=4096)
def _normalize_short_heading(heading: str) -> str:
    unit = r"\(.*\)|\[.*\]|[ _](eur|usd|gbp)$"
    return _keep_alphanumeric(re.sub(unit, "", normalize_label(heading)))
