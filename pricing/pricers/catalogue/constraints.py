"""Reduction of many products' rules to the scalars and shared price grids that kernels read."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from pricing.pricers.catalogue.inputs import format_product
from pricing.pricers.catalogue.settings import CatalogueSettings
from pricing.rules import ProductConstraints, build_product_constraints, rule_from_json
from solvers.arrays import FloatArray, IntArray

LIMIT_FIELDS = ("floor", "ceiling", "min_margin", "max_change")


class ConstraintCompiler:
    """Combines the catalogue's rules with each product's own, once for each distinct set.

    Attributes:
        grids: All distinct price grids, concatenated. It only grows.
    """

    def __init__(self, settings: CatalogueSettings) -> None:
        self.grids: FloatArray = np.empty(0)
        self._needs_grid = settings.exploration > 0
        self._rules = list(map(rule_from_json, settings.rules))
        self._names = {name for rule in self._rules for name in rule.products}
        self._groups = {rule.group for rule in self._rules if rule.group}
        self._constraints: dict[tuple[str, str, str], ProductConstraints] = {}
        self._grid_slices: dict[tuple[int, float, float], tuple[int, int]] = {}

    def compile_products(self, products: Any) -> tuple[FloatArray, IntArray]:
        """Return the `LIMIT_FIELDS` and the slice of `grids` of each `PRODUCT` record."""
        limits, slices = np.empty((len(products), 4)), np.zeros((len(products), 2), np.int64)
        is_specific = products["rules"] != "[]"
        for field, scopes in (("name", self._names), ("group", self._groups)):
            if scopes:
                is_specific |= np.array([value in scopes for value in products[field]], bool)
        indices_by_key = defaultdict(list)
        for index in np.flatnonzero(is_specific):
            indices_by_key[self._get_key(products[index])].append(index)
        for indices in filter(
            len, [np.flatnonzero(~is_specific), *map(np.array, indices_by_key.values())]
        ):
            constraints = self._get_constraints(products[indices[0]])
            floor, ceiling, min_margin, max_change, is_frozen, grid, _ = constraints
            limits[indices] = floor, ceiling, min_margin, 0.0 if is_frozen else max_change
            if grid is not None:
                slices[indices] = self._find_grids(constraints, products[indices])
            elif self._needs_grid:
                raise ValueError(
                    f"{format_product(products['name'][indices[0]])} has no price grid, which "
                    "`exploration` needs. Add a rule such as Ladder or Endings."
                )
        return limits, slices

    def raise_conflict(self, product: Any) -> NoReturn:
        """Raise the error that explains why no price of `product` satisfies its rules."""
        try:
            self._constraints.clear()  # A cached one may carry another product's name.
            self._grid_slices.clear()
            low, high, cost = product["low"], product["high"], product["cost"]
            self._get_constraints(product).check_feasible(low, high, cost=cost)
        except ValueError as error:
            error.args = (f"{format_product(product['name'])}: {error}",)
            raise
        raise ValueError(f"{format_product(product['name'])}: no price satisfies the rules.")

    def _get_key(self, product: Any) -> tuple[str, str, str]:
        """Return a key that is equal for products with the same rules."""
        name, group, rules = product["name"], product["group"], product["rules"]
        return name if name in self._names else "", group if group in self._groups else "", rules

    def _get_constraints(self, product: Any) -> ProductConstraints:
        name, group, own_json = key = self._get_key(product)
        if key not in self._constraints:
            rules: list[Any] = [
                rule
                for rule in self._rules
                if rule.products in ((), (name,)) and rule.group in (None, group)
            ]
            # Naming a product makes its own rules override those of its group and the catalogue.
            own_rules: list[Any] = list(map(rule_from_json, json.loads(own_json)))
            rules += [replace(rule, product=name or product["name"]) for rule in own_rules]
            self._constraints[key] = build_product_constraints(rules, group)
        return self._constraints[key]

    def _find_grids(self, constraints: ProductConstraints, products: Any) -> IntArray:
        """Return grids that cover the ranges. Those between the same powers of 2 share one."""
        ranges = np.column_stack([products["low"], products["high"]])
        widened = np.ldexp(np.sign(ranges) * [0.5, 1.0], np.frexp(ranges)[1])
        distinct, inverse = np.unique(widened, axis=0, return_inverse=True)
        try:
            slices = np.array([self._append_grid(constraints, *pair) for pair in distinct])
            slices = slices[inverse.ravel()]
        except ValueError:  # A widened range has too many prices.
            slices = np.array([self._append_grid(constraints, *pair) for pair in ranges])
        for product in products[slices[:, 0] == slices[:, 1]]:
            self.raise_conflict(product)
        return slices

    def _append_grid(self, constraints: Any, low: float, high: float) -> tuple[int, int]:
        key = id(constraints), low, high
        if key not in self._grid_slices:
            start = len(self.grids)
            self.grids = np.append(self.grids, constraints.grid.list_prices(low, high))
            self._grid_slices[key] = start, len(self.grids)
        return self._grid_slices[key]
