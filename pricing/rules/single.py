"""Rules on the price of one product at a time.

With no `product`, `group` or `zone`, a rule covers every series. A more specific rule replaces a
general one of the same kind; ladders and endings count as one kind.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pricing.common.validation import check_float, check_positive
from pricing.rules.base import (
    MAX_DECIMALS,
    Rule,
    check_fraction,
    check_product_name,
    format_list,
    format_money,
    format_percent,
    quote_name,
)

MAX_PRICE = 1e15


def _check_amounts(name: str, values: Any, allow_zero: bool = False) -> tuple[float, ...]:
    """Return one or more amounts of money, sorted and without duplicates."""
    items = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    amounts = [check_float(name, x, 0) if allow_zero else check_positive(name, x) for x in items]
    if not amounts:
        raise ValueError(f"{name} must list at least one value.")
    if max(amounts) > MAX_PRICE:
        raise ValueError(f"{name} must be at most {MAX_PRICE:g}, not {max(amounts):g}.")
    return tuple(sorted({round(amount, MAX_DECIMALS) for amount in amounts}))


class ProductRule(Rule):
    """A rule that constrains each price independently of the others."""

    product: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.product is not None:
            self._set_fields(product=check_product_name(self.product))

    @property
    def products(self) -> tuple[str, ...]:
        return () if self.product is None else (self.product,)

    def _describe(self) -> str:
        return self._describe_limit() + "".join(
            f" for {quote_name(name)}" for name in self.products
        )

    def _validate(self) -> None:
        """Check and normalize the rule's own fields."""

    @abstractmethod
    def _describe_limit(self) -> str:
        """Return the rule's description, without its product."""


@dataclass(frozen=True)
class Floor(ProductRule):
    """The price is at least `price`, for `product` or by default for all products."""

    price: float
    product: str | None = None

    def _validate(self) -> None:
        self._set_fields(price=check_float("A floor", self.price, 0))

    def _describe_limit(self) -> str:
        return f"the floor (min) of {format_money(self.price)}"


@dataclass(frozen=True)
class Ceiling(ProductRule):
    """The price is at most `price`, for `product` or by default for all products."""

    price: float
    product: str | None = None

    def _validate(self) -> None:
        self._set_fields(price=check_positive("A ceiling", self.price))

    def _describe_limit(self) -> str:
        return f"the ceiling (max) of {format_money(self.price)}"


@dataclass(frozen=True)
class MinMargin(ProductRule):
    """(price - cost) / price >= `share`, which is below 1. A negative one allows a loss leader."""

    share: float
    product: str | None = None

    def _validate(self) -> None:
        self._set_fields(
            share=check_fraction("A minimum margin", self.share, -math.inf, math.nextafter(1, 0))
        )

    def _describe_limit(self) -> str:
        return f"the minimum margin of {format_percent(self.share)}"


@dataclass(frozen=True)
class MaxChange(ProductRule):
    """|price - current price| <= `share` * current price, for a `share` from 0 to 1."""

    share: float
    product: str | None = None

    def _validate(self) -> None:
        self._set_fields(share=check_fraction("A maximum change", self.share, 0, 1))

    def _describe_limit(self) -> str:
        return f"the maximum change of {format_percent(self.share)}"


@dataclass(frozen=True)
class CompetitorRatio(ProductRule):
    """`low` <= price / the latest competitor price <= `high`, where that price is known."""

    low: float
    high: float
    product: str | None = None

    def _validate(self) -> None:
        low = check_float("The lower competitor ratio", self.low, 0)
        high = check_float("The upper competitor ratio", self.high, max(low, 0.01))
        if low >= 10:
            raise ValueError(f"A competitor ratio is no percentage: write 0.95, not {low:g}.")
        self._set_fields(low=low, high=high)

    def _describe_limit(self) -> str:
        return f"the band of {self.low:.6g} to {self.high:.6g} x the competitor's price"


@dataclass(frozen=True)
class Frozen(ProductRule):
    """The current price is kept, whether or not it is on a ladder or has an allowed ending."""

    product: str | None = None

    def _describe_limit(self) -> str:
        return "the frozen price"


@dataclass(frozen=True)
class Ladder(ProductRule):
    """The price is one of `prices`."""

    prices: Sequence[float]
    product: str | None = None

    def _validate(self) -> None:
        self._set_fields(prices=_check_amounts("A ladder's price", self.prices))

    def _describe_limit(self) -> str:
        return f"the ladder of {format_list(map(format_money, self.prices))}"


@dataclass(frozen=True)
class Endings(ProductRule):
    """The price is one of `endings` plus an integer multiple of `every`.

    By default `every` is the first of 1, 10, 100... above the endings: 0.99 allows 0.99, 1.99,
    2.99..., and 90 allows 90, 190, 290... With `every=0.1`, 0.09 allows 1.09, 1.19, 1.29...
    """

    endings: Sequence[float]
    product: str | None = None
    every: float | None = None

    def _validate(self) -> None:
        self._set_fields(endings=_check_amounts("An ending", self.endings, allow_zero=True))
        if self.every is not None:
            self._set_fields(
                every=check_float("The step between endings", self.every, 10.0**-MAX_DECIMALS)
            )
        if self.endings[-1] >= self.period:
            raise ValueError(
                f"The ending {format_money(self.endings[-1])} must be below the step of "
                f"{format_money(self.period)} at which endings repeat."
            )

    @property
    def period(self) -> float:
        """The amount after which the endings repeat."""
        largest = int(self.endings[-1])
        return self.every or (10.0 ** min(len(str(largest)), 300) if largest else 1.0)

    def _describe_limit(self) -> str:
        endings = format_list(
            (format_money(ending).removeprefix("0") for ending in self.endings), "or"
        )
        step = "" if self.period == 1 else f" in every {format_money(self.period)}"
        return f"the ending {endings}{step}"


@dataclass(frozen=True)
class CurrencyUnit(ProductRule):
    """The price is an integer multiple of `unit`, such as 0.01, 0.05 or 10."""

    unit: float
    product: str | None = None

    def _validate(self) -> None:
        self._set_fields(unit=check_float("A currency unit", self.unit, 10.0**-MAX_DECIMALS))

    def _describe_limit(self) -> str:
        return f"the currency unit of {format_money(self.unit)}"
