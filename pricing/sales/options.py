"""The options that control how a sales file is read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from pricing.common.validation import format_suggestion

PERIODS = ("day", "week", "month")
DECIMAL_MARKS = ("point", "comma")
DATE_ORDERS = ("dmy", "mdy", "ymd")
OPTIONAL_CHECKS = (
    "pivot_labels", "order_status", "mixed_currency", "barcode_notation", "week_order",
    "subtotals", "letter_case", "repeated_rows", "overlap", "stray_dates", "partial_period",
    "line_totals", "swapped_columns", "net_refunds", "untracked_stock", "price_outlier",
    "price_shift", "cost_outlier", "units_outlier", "competitor_outlier",
)  # fmt: skip
"""The checks that `skip_checks` can turn off, in the order in which they run."""

# For these keywords, the closest valid spelling would be a misleading suggestion.
_KEYWORD_HINTS = {
    "out": "The result is a DataFrame: write it with to_csv.",
    "max_change": 'It is a rule: write rules={"max_change": 0.1}.',
}


class ReadOptions(NamedTuple):
    """How to read a sales file. See docs/sales-files.md.

    The fields from `price` to `competitor` name the column of a role: None recognises it by its
    heading, and "" says that there is none. `product`, `store`, `date` and `promo` accept several
    columns, as a list or separated by commas.
    """

    price: str | None = None
    units: str | None = None
    revenue: str | None = None
    product: str | Sequence[str] | None = None
    store: str | Sequence[str] | None = None
    date: str | Sequence[str] | None = None
    cost: str | None = None
    stock: str | None = None
    sold_out: str | None = None
    promo: str | Sequence[str] | None = None
    current_price: str | None = None
    group: str | None = None
    zone: str | None = None
    family: str | None = None
    brand: str | None = None
    size: str | None = None
    competitor: str | None = None
    covariates: Sequence[str] = ()
    where: Any = ()
    period: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_checks: Sequence[str] = ()

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], other_names: Iterable[str] = ()) -> Self:
        """Return validated options, with lists for `covariates` and pairs for `where`.

        Raises:
            ValueError: A keyword or value is invalid. The message suggests the closest keyword,
                also among the caller's `other_names`.
        """
        for name in keywords:
            if name not in cls._fields:
                choices = [*other_names, *cls._fields]
                hint = _KEYWORD_HINTS.get(name) or format_suggestion(name, choices)
                raise ValueError(f'There is no option "{name}". {hint}')
        options = cls(**keywords)
        check_choice("period", options.period, PERIODS)
        check_choice("decimal", options.decimal, DECIMAL_MARKS)
        check_choice("date_order", options.date_order, DATE_ORDERS)
        skip_checks = [name.replace("-", "_") for name in split_names(options.skip_checks)]
        for name in skip_checks:
            check_choice("skip_checks", name, OPTIONAL_CHECKS)
        return options._replace(
            covariates=split_names(options.covariates),
            where=parse_column_value_pairs("where", options.where),
            skip_checks=skip_checks,
        )


def check_choice(name: str, value: str | None, choices: Sequence[str]) -> None:
    """Raise ValueError unless the parameter `name` is None or one of `choices`."""
    if value is not None and value not in choices:
        raise ValueError(f'`{name}` cannot be "{value}". {format_suggestion(value, choices)}')


def split_names(names: Any) -> list[str]:
    """Return the distinct names in a list or in comma-separated text."""
    if not isinstance(names, Iterable) or isinstance(names, str):
        names = [] if names is None else str(names).split(",")
    return [name for name in dict.fromkeys(str(name).strip() for name in names) if name]


def parse_column_value_pairs(parameter: str, value: Any) -> list[tuple[str, Any]]:
    """Return (column, value) pairs from a mapping, or from one or more "COLUMN=VALUE"."""
    if isinstance(value, Mapping):
        return [(str(column), cell) for column, cell in value.items()]
    pairs = []
    for entry in [value] if isinstance(value, str) else value or ():
        column, separator, cell = str(entry).partition("=")
        if not separator:
            raise ValueError(f'`{parameter}` needs COLUMN=VALUE, not "{entry}".')
        pairs.append((column, cell))
    return pairs
