"""Joint rules: linear inequalities over the prices of several products."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pricing.common.validation import check_float, check_positive
from pricing.rules.base import (
    PrioritizedRule,
    check_fraction,
    check_product_name,
    format_list,
    format_money,
    format_percent,
    quote_name,
)

Weights = Mapping[str, float] | Iterable[tuple[str, float]] | Iterable[str]


def _check_weights(weights: Any) -> tuple[tuple[str, float], ...]:
    """Return (product, weight) pairs from a mapping, from pairs, or from names of weight 1."""
    if isinstance(weights, str) or not isinstance(weights, Iterable):
        raise ValueError(f'weights must map products to numbers, like {{"cola": 2}}: {weights!r}.')
    totals: dict[str, float] = {}
    for entry in weights.items() if isinstance(weights, Mapping) else weights:
        product, weight = entry if isinstance(entry, tuple | list) else (entry, 1.0)
        name = check_product_name(product)
        weight = check_float(f"The weight of {quote_name(name)}", weight)
        totals[name] = totals.get(name, 0.0) + weight
    if not any(totals.values()):
        raise ValueError("weights must give at least one product a weight other than 0.")
    return tuple((name, weight) for name, weight in totals.items() if weight)


class Inequality(NamedTuple):
    """weights . prices <= rhs + current_factor * (weights . current), over a rule's products."""

    weights: tuple[float, ...]
    rhs: float
    current_factor: float = 0.0


class JointRule(PrioritizedRule):
    """A rule made of linear inequalities. It holds in each store that sells all its products."""

    @abstractmethod
    def build_inequalities(self) -> list[Inequality]:
        """Return the rule's inequalities, with weights in the order of `products`."""


@dataclass(frozen=True)
class Gap(JointRule):
    """dearer >= ratio * cheaper + amount.

    `dearer` and `cheaper` name two products, and `amount` is in money. `max_ratio` and
    `max_amount` add upper bounds:
    dearer <= max_ratio * cheaper, and dearer <= cheaper + max_amount.
    """

    dearer: str
    cheaper: str
    ratio: float = 1.0
    amount: float = 0.0
    max_ratio: float | None = None
    max_amount: float | None = None

    def _validate(self) -> None:
        self._set_fields(
            dearer=check_product_name(self.dearer),
            cheaper=check_product_name(self.cheaper),
            ratio=check_positive("A gap's ratio", self.ratio),
            amount=check_float("A gap's amount", self.amount),
        )
        if self.max_ratio is not None:
            self._set_fields(max_ratio=check_float("A gap's max_ratio", self.max_ratio, self.ratio))
        if self.max_amount is not None:
            self._set_fields(max_amount=check_float("A gap's max_amount", self.max_amount))
        if self.dearer == self.cheaper:
            raise ValueError(
                f"A gap needs two products, but names {quote_name(self.dearer)} twice."
            )

    @property
    def products(self) -> tuple[str, ...]:
        return self.dearer, self.cheaper

    def build_inequalities(self) -> list[Inequality]:
        rows = [Inequality((-1.0, self.ratio), -self.amount)]
        if self.max_ratio is not None:
            rows.append(Inequality((1.0, -self.max_ratio), 0.0))
        if self.max_amount is not None:
            rows.append(Inequality((1.0, -1.0), self.max_amount))
        return rows

    def _describe(self) -> str:
        clauses = [f"at least {self._format_term(self.ratio, self.amount)}"]
        if self.max_ratio is not None:
            clauses.append(f"at most {self._format_term(self.max_ratio, 0.0)}")
        if self.max_amount is not None:
            clauses.append(f"at most {self._format_term(1.0, self.max_amount)}")
        return f"the gap that keeps {quote_name(self.dearer)} {format_list(clauses)}"

    def _format_term(self, ratio: float, amount: float) -> str:
        factor = "" if ratio == 1 else f"{ratio:.10g} x "
        offset = f" {'+' if amount > 0 else '-'} {format_money(abs(amount))}" if amount else ""
        return f"{factor}{quote_name(self.cheaper)}{offset}"


class _WeightedRule(JointRule):
    weights: Weights

    @property
    def products(self) -> tuple[str, ...]:
        return tuple(name for name, _ in _check_weights(self.weights))

    @property
    def _coefficients(self) -> tuple[float, ...]:
        return tuple(weight for _, weight in _check_weights(self.weights))

    def _format_sum(self) -> str:
        pairs = _check_weights(self.weights)
        terms = [
            f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):.10g} x '}"
            + quote_name(name)
            for name, weight in pairs[:6]
        ]
        remainder = f" + {len(pairs) - 6} more" if len(pairs) > 6 else ""
        return " ".join(terms).removeprefix("+ ") + remainder


@dataclass(frozen=True)
class BasketCap(_WeightedRule):
    """The sum of weight * price is at most `cap`, or rises by at most the share `max_rise`.

    `weights` maps products to quantities, or lists products that each count once.
    """

    weights: Weights
    cap: float | None = None
    max_rise: float | None = None

    def _validate(self) -> None:
        self._set_fields(weights=_check_weights(self.weights))
        if min(self._coefficients) < 0:
            raise ValueError("A basket's weights cannot be negative. Use a linear rule instead.")
        if self.cap is None and self.max_rise is None:
            raise ValueError("A basket needs a cap, a max_rise or both.")
        if self.cap is not None:
            self._set_fields(cap=check_positive("A basket's cap", self.cap))
        if self.max_rise is not None:
            self._set_fields(
                max_rise=check_fraction("A basket's max_rise", self.max_rise, -0.99, 1)
            )

    def build_inequalities(self) -> list[Inequality]:
        rows = [] if self.cap is None else [Inequality(self._coefficients, self.cap)]
        if self.max_rise is not None:
            rows.append(Inequality(self._coefficients, 0.0, 1 + self.max_rise))
        return rows

    def _describe(self) -> str:
        caps = [] if self.cap is None else [format_money(self.cap)]
        if self.max_rise is not None:
            caps.append(f"a {format_percent(self.max_rise)} rise")
        return f"the cap of {format_list(caps)} on the basket {self._format_sum()}"


@dataclass(frozen=True)
class LinearRule(_WeightedRule):
    """at_least <= the sum of weight * price <= at_most. Give either bound or both.

    `weights` maps products to numbers of either sign, or lists products that each count once.
    """

    weights: Weights
    at_least: float | None = None
    at_most: float | None = None

    def _validate(self) -> None:
        self._set_fields(weights=_check_weights(self.weights))
        if self.at_least is None and self.at_most is None:
            raise ValueError("A linear rule needs at_least, at_most or both.")
        if self.at_least is not None:
            self._set_fields(at_least=check_float("at_least", self.at_least))
        if self.at_most is not None:
            self._set_fields(at_most=check_float("at_most", self.at_most))
        if self.at_least is not None and self.at_most is not None:
            check_float("at_most", self.at_most, self.at_least)

    def build_inequalities(self) -> list[Inequality]:
        rows = [] if self.at_most is None else [Inequality(self._coefficients, self.at_most)]
        if self.at_least is not None:
            rows.append(Inequality(tuple(-weight for weight in self._coefficients), -self.at_least))
        return rows

    def _describe(self) -> str:
        clauses = {"at least": self.at_least, "at most": self.at_most}
        bounds = (
            f"{side} {format_money(limit)}" for side, limit in clauses.items() if limit is not None
        )
        return f"the rule that {self._format_sum()} is {format_list(bounds)}"
