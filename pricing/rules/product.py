"""The rules of one independently priced product, reduced to scalars for compiled code."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pricing.rules.base import Rule
from pricing.rules.bounds import build_range_bounds
from pricing.rules.conversion import Rules, resolve_rules
from pricing.rules.feasible_set import FeasibleSet
from pricing.rules.grids import Grid
from pricing.rules.joint import JointRule
from pricing.rules.rule_set import RuleSet
from solvers.arrays import FloatArray


class ProductConstraints(NamedTuple):
    """The rules on one product.

    An absent rule has a value that never binds: a floor of 0, an infinite ceiling and maximum
    change, and a minimum margin of -inf.
    """

    floor: float
    ceiling: float
    min_margin: float
    max_change: float
    frozen: bool
    grid: Grid | None
    rule_set: RuleSet

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The rule objects."""
        return self.rule_set.rules

    def list_grid_prices(self, low: float, high: float) -> FloatArray:
        """Return the grid prices from `low` to `high`, or an empty array if there is no grid."""
        if self.grid is None:
            return np.empty(0)
        prices = self.grid.list_prices(low, high)
        if not len(prices):
            self.check_feasible(low, high)
        return prices

    def check_feasible(
        self, low: float, high: float, current: float = math.nan, cost: float = math.nan
    ) -> None:
        """Raise `RuleClash` unless a price from `low` to `high` satisfies the rules.

        Rules that depend on `current` or `cost` are ignored if that is NaN.
        """
        FeasibleSet(self.rule_set, [current], [cost], build_range_bounds([low], [high]))


def build_product_constraints(rules: Rules, group: str | None = None) -> ProductConstraints:
    """Return the constraints of a one-product pricer.

    `rules` may name at most one product, and no group but `group`.
    """
    resolved = resolve_rules(rules)
    names = list(dict.fromkeys(name for rule in resolved for name in rule.products))
    joint = [rule for rule in resolved if isinstance(rule, JointRule)]
    if joint or len(names) > 1:
        cause = f"{joint[0]} needs" if joint else f"rules for {len(names)} products need"
        raise ValueError(f"This pricer has one product, but {cause} an AssortmentPricer.")
    rule_set = RuleSet(resolved, names or [""], groups=[group] if group else None)
    kinds = (rule_set.floor, rule_set.ceiling, rule_set.min_margin, rule_set.max_change)
    floor, ceiling, min_margin, max_change = (float(kind.values[0]) for kind in kinds)
    frozen, grid = bool(rule_set.frozen.is_set[0]), rule_set.get_grid(0)
    return ProductConstraints(floor, ceiling, min_margin, max_change, frozen, grid, rule_set)


def build_independent_constraints(
    rules: Rules, products: Sequence[str]
) -> list[ProductConstraints]:
    """Return the constraints of each of several products. Joint rules raise `ValueError`."""
    resolved = resolve_rules(rules)
    rules_by_product: dict[str | None, list[Rule]] = defaultdict(list)
    for rule in resolved:
        if isinstance(rule, JointRule):
            raise ValueError(f"These products are priced apart, but {rule} needs an assortment.")
        rules_by_product[next(iter(rule.products), None)].append(rule)
    if len(products) == 1:
        return [build_product_constraints(resolved)]
    RuleSet(resolved, products)  # Raises for an unknown product.
    general = rules_by_product.pop(None, [])
    default = build_product_constraints(general)
    specific = {
        name: build_product_constraints(general + own) for name, own in rules_by_product.items()
    }
    return [specific.get(name, default) for name in products]
