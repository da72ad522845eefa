"""The products and rules of an assortment, and the feasible set that they define."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pricing.common.labeled_inputs import LabeledReader
from pricing.common.validation import check_integer
from pricing.rules import (
    BasketCap,
    FeasibleSet,
    MaxChange,
    PriceBound,
    Rule,
    RuleClash,
    Rules,
    RuleSet,
    build_range_bounds,
)
from pricing.rules.base import check_product_name, quote_name
from solvers.arrays import FloatArray

MAX_PRODUCTS = 200


class BoundsAndCosts(NamedTuple):
    """Each product's price range and unit cost."""

    low: FloatArray
    high: FloatArray
    cost: FloatArray


class AssortmentConstraints:
    """A rule set, split into static rules and those that depend on the current prices.

    Attributes:
        is_dynamic: Whether the feasible set depends on the current prices.
        max_changes: The fraction by which each price may change in a round. None if a joint rule
            also depends on the current prices.
        floors, ceilings: Each product's `Floor` and `Ceiling`, or NaN.
    """

    def __init__(self, rules: Rules, names: Iterable[Any]) -> None:
        if isinstance(names, str) or not isinstance(names, Iterable) or hasattr(names, "columns"):
            raise ValueError(
                'products must be a list of names, or a dict like {"cola": {"low": 1, "high": 3}}.'
            )
        self.products = LabeledReader("product", map(check_product_name, names))
        check_integer("The number of products", len(self.products), 1, MAX_PRODUCTS)
        self.rule_set = rule_set = RuleSet(rules, self.products.names)
        static_rules = tuple(_select_static_rules(rule_set.rules))
        self._static_rule_set = RuleSet(static_rules, self.products.names)
        self.is_dynamic = static_rules != rule_set.rules or bool(rule_set.frozen.is_set.any())
        max_changes = np.where(rule_set.frozen.is_set, 0.0, rule_set.max_change.values)
        self.max_changes = None if any(map(_has_basket_rise_limit, rule_set.rules)) else max_changes
        self.floors, self.ceilings = (
            np.where(bound.is_set, bound.values, np.nan)
            for bound in (rule_set.floor, rule_set.ceiling)
        )

    def build_static_set(
        self, bounds: BoundsAndCosts, frozen_prices: FloatArray | float = np.nan
    ) -> FeasibleSet:
        """Return the prices reachable in any number of rounds. A frozen price of NaN is free."""
        for product in np.flatnonzero(~(bounds.low <= bounds.high))[:1]:
            low, high = bounds.low[product], bounds.high[product]
            name = quote_name(self.products.names[product])
            if np.isnan(low + high):
                raise ValueError(f"Give the product {name} a price range, with low and high.")
            raise ValueError(
                f"The range of {name} is empty: low ({low:g}) is above high ({high:g})."
            )
        current = np.full(len(self.products), frozen_prices)
        return _build_feasible_set(self._static_rule_set, bounds, current)

    def build_round_set(self, bounds: BoundsAndCosts, current: FloatArray) -> FeasibleSet:
        """Return the prices reachable from `current`. A change from NaN is unlimited."""
        for product in np.flatnonzero(self.rule_set.frozen.is_set & np.isnan(current))[:1]:
            name = quote_name(self.products.names[product])
            raise ValueError(f"The price of {name} is frozen, but unknown. Give it as start.")
        return _build_feasible_set(self.rule_set, bounds, current)


def _has_basket_rise_limit(rule: Rule) -> bool:
    return isinstance(rule, BasketCap) and rule.max_rise is not None


def _select_static_rules(rules: Iterable[Rule]) -> Iterator[Rule]:
    for rule in rules:
        if isinstance(rule, BasketCap) and rule.max_rise is not None:
            yield from [] if rule.cap is None else [replace(rule, max_rise=None)]
        elif not isinstance(rule, MaxChange):
            yield rule


def _build_feasible_set(
    rule_set: RuleSet, bounds: BoundsAndCosts, current: FloatArray
) -> FeasibleSet:
    """Bound each price below by its cost, unless it has a `MinMargin` or the rules conflict."""
    ranges = build_range_bounds(bounds.low, bounds.high)
    floors = np.where(rule_set.min_margin.is_set, 0.0, bounds.cost)
    try:
        return FeasibleSet(
            rule_set, current, bounds.cost, [*ranges, PriceBound("the cost", floors)]
        )
    except RuleClash:
        relaxed = FeasibleSet(rule_set, current, bounds.cost, ranges)
    floors = np.minimum(floors, relaxed.project(np.maximum(floors, relaxed.lower)))
    return FeasibleSet(rule_set, current, bounds.cost, [*ranges, PriceBound("the cost", floors)])
