"""The feasible set of a rule set, given current prices and costs."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pricing.rules.base import RuleClash, format_list, quote_name
from pricing.rules.bounds import BoundTable, PriceBound, compute_rule_bounds, is_empty_interval
from pricing.rules.components import (
    ConstraintComponent,
    build_component,
    build_rows,
    split_rows,
)
from pricing.rules.rule_set import RuleSet
from solvers.arrays import FloatArray


class FeasibleSet:
    """The prices that satisfy a rule set and the caller's own `bounds`.

    A rule is ignored for a series whose `current` price or `cost` it needs is NaN.

    Attributes:
        lower, upper: Each series' lowest and highest price under its own rules, on its grid.
        components: The sets of series that joint rules connect.

    Raises:
        RuleClash: The rules conflict.
    """

    def __init__(
        self,
        rule_set: RuleSet,
        current: ArrayLike,
        cost: ArrayLike,
        bounds: Sequence[PriceBound] = (),
    ) -> None:
        self.rule_set, count = rule_set, len(rule_set)
        prices, costs = (
            np.broadcast_to(np.asarray(x, dtype=float), count) for x in (current, cost)
        )
        self._table = BoundTable([*compute_rule_bounds(rule_set, prices, costs), *bounds], count)
        lower, self.upper = (
            rule_set.snap_up(self._table.lower),
            rule_set.snap_down(self._table.upper),
        )
        if (is_empty := is_empty_interval(lower, self.upper)).any():
            raise self._build_bound_error(int(is_empty.argmax()))
        self.lower: FloatArray = np.minimum(lower, self.upper)
        grids = rule_set.list_grids()
        self.components = [
            build_component(rows, self.lower, self.upper, grids)
            for rows in split_rows(build_rows(rule_set.joint_bindings, prices))
        ]
        self._check_components(prices)

    def project(self, prices: ArrayLike) -> FloatArray:
        """Return the feasible prices nearest to `prices`, by the sum of relative distances."""
        target = np.clip(np.asarray(prices, dtype=float), self.lower, self.upper)
        projected = self._snap_to_nearest(target)
        for component in self.components:
            if component.find_violated_rows(projected[component.members]).any():
                projected[component.members] = _project_component(component, target)
        return projected

    def _snap_to_nearest(self, prices: FloatArray) -> FloatArray:
        down, up = self.rule_set.snap_down(prices), self.rule_set.snap_up(prices)
        return np.where(up - prices < prices - down, up, down)

    def _check_components(self, current: FloatArray) -> None:
        guess = np.where(current > 0, current, np.where(self.lower > 0, self.lower, 1.0))
        target = np.clip(guess, self.lower, self.upper)
        start = self._snap_to_nearest(target)
        for component in self.components:
            is_violated = component.find_violated_rows(start[component.members]).any()
            if is_violated and not _is_feasible(component, target):
                raise self._build_joint_error(component, target[component.members].max())

    def _build_bound_error(self, series: int) -> RuleClash:
        descriptions = self._table.find_conflict(series, self.rule_set.get_grid(series))
        return _build_error([self.rule_set.products[series]], descriptions)

    def _build_joint_error(self, component: ConstraintComponent, typical_price: float) -> RuleClash:
        from pricing.rules.conflicts import find_minimal_conflict  # PuLP and HiGHS load slowly.

        members, table, products = component.members, self._table, self.rule_set.products
        unsnapped = component._replace(lower=table.lower[members], upper=table.upper[members])
        conflict = find_minimal_conflict(unsnapped, typical_price)
        descriptions = [str(component.rules[row]) for row in conflict.rows]
        for indices, describe in (
            (conflict.lower, table.describe_lower),
            (conflict.upper, table.describe_upper),
            (conflict.grids, self.rule_set.get_grid),
        ):
            descriptions += (
                add_product_name(str(describe(i)), products[i]) for i in members[indices]
            )
        involved = members[component.matrix[conflict.rows].any(axis=0)]
        return _build_error([products[series] for series in involved], descriptions)


def add_product_name(description: str, product: str) -> str:
    """Return the description of a bound or grid, naming `product` if it does not already."""
    name = quote_name(product)
    return description if name in description else f"{description} for {name}"


def format_conflict(products: Iterable[str], descriptions: Iterable[str]) -> str:
    """Return a sentence that names the products with no price, and the rules that conflict."""
    names = [quote_name(product) for product in dict.fromkeys(products) if product]
    subject = f"No legal price{f' for {format_list(names)}' if names else ''}"
    return f"{subject}. These rules clash: {'; '.join(dict.fromkeys(descriptions))}."


def _build_error(products: Iterable[str], descriptions: Iterable[str]) -> RuleClash:
    return RuleClash(f"{format_conflict(products, descriptions)} Loosen or remove one of them.")


def _is_feasible(component: ConstraintComponent, target: FloatArray) -> bool:
    if component.find_unsatisfiable_rows().any():
        return False
    # If each column has one sign, a single corner of the box minimizes every row.
    is_monotone = (component.matrix >= 0).all(axis=0) | (component.matrix <= 0).all(axis=0)
    return bool(is_monotone.all()) or _project_component(component, target) is not None


def _project_component(component: ConstraintComponent, target: FloatArray) -> FloatArray | None:
    from pricing.rules.projection import project_prices  # PuLP and HiGHS load slowly.

    return project_prices(component, target[component.members])
