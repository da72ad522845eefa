"""Rules resolved against a list of series, as arrays with one entry for each series."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pricing.common.validation import format_suggestion
from pricing.rules import single
from pricing.rules.base import Rule, quote_name
from pricing.rules.category import SizeDiscount, Target
from pricing.rules.conversion import Rules, resolve_rules
from pricing.rules.grids import Grid, build_grid, snap_prices
from pricing.rules.joint import JointRule
from solvers.arrays import BoolArray, FloatArray, IntArray


class RuleValues(NamedTuple):
    """For one kind of rule, each series' value and the rule's index in `RuleSet.rules`, or -1."""

    values: FloatArray
    rule_index: IntArray

    @property
    def is_set(self) -> BoolArray:
        """Whether each series has a rule of this kind."""
        return self.rule_index >= 0


class JointRuleBinding(NamedTuple):
    """A joint rule and the series indices of its products, of shape (stores, products)."""

    rule: JointRule
    members: IntArray


class RuleSet:
    """The rules that apply to each series. A series is one product in one store.

    Args:
        rules: Anything that `resolve_rules` accepts.
        products: Each series' product.
        stores: Each series' store, if there are several.
        unit: The currency unit of series that have no ladder, ending or unit of their own: one for
            all, or one for each.
        groups, zones: Each series' group and zone. Without them, rules that only `recommend`
            supports are refused.
        is_partial: Whether the series are part of a catalogue, so that a rule may cover none.

    Attributes:
        floor, ceiling, min_margin, max_change, frozen: An absent rule has a value that never binds.
        grids, grid_index: The distinct grids, and each series' index among them or -1.
        grid_rule_index: The first rule behind each series' grid, or -1 for the default `unit`.
        joint_bindings, joint_row_count: The joint rules, and their inequalities per store.

    Raises:
        ValueError: A rule names an unknown product, group or zone, or covers no series.
    """

    def __init__(
        self,
        rules: Rules,
        products: Iterable[Any],
        stores: Iterable[Any] | None = None,
        unit: ArrayLike | None = None,
        groups: Iterable[str] | None = None,
        zones: Iterable[str] = (),
        is_partial: bool = False,
    ) -> None:
        self.rules = resolve_rules(rules)
        self.products = [str(product) for product in products]
        self.is_partial = is_partial
        self._labels = {"product": self.products, "group": groups or (), "zone": zones}
        self._series_by_label: dict[str, dict[str, list[int]]] = {}
        for rule in self.rules if groups is None else ():
            _check_supported_by_pricers(rule)
        self.floor = self.resolve_values(single.Floor, "price", 0.0, max)
        self.ceiling = self.resolve_values(single.Ceiling, "price", math.inf, min)
        self.min_margin = self.resolve_values(single.MinMargin, "share", -math.inf, max)
        self.max_change = self.resolve_values(single.MaxChange, "share", math.inf, min)
        self.frozen = self.resolve_values(single.Frozen, None, 0.0, max)
        self.grids, self.grid_index, self.grid_rule_index = self._resolve_grids(unit)
        self.joint_bindings = list(self._bind_joint_rules(stores))
        self.joint_row_count = sum(len(x.rule.build_inequalities()) for x in self.joint_bindings)

    def __len__(self) -> int:
        return len(self.products)

    def get_grid(self, series: int) -> Grid | None:
        """Return the grid of one series, or None if its price is continuous."""
        return self.grids[self.grid_index[series]] if self.grid_index[series] >= 0 else None

    def list_grids(self) -> list[Grid | None]:
        """Return `get_grid` of every series."""
        return [None if index < 0 else self.grids[index] for index in self.grid_index.tolist()]

    def snap_down(self, prices: FloatArray) -> FloatArray:
        """Return each series' highest grid price at or below its price, or -inf."""
        return snap_prices(Grid.snap_down, self.grids, self.grid_index, prices)

    def snap_up(self, prices: FloatArray) -> FloatArray:
        """Return each series' lowest grid price at or above its price, or inf."""
        return snap_prices(Grid.snap_up, self.grids, self.grid_index, prices)

    def select_series(self, rule: Rule, product: str | None = None) -> IntArray:
        """Return the series in the group and zone of `rule` that sell `product`, if it is given."""
        selected: IntArray | None = None
        for kind, name in (("product", product), ("group", rule.group), ("zone", rule.zone)):
            if name is not None:
                series = np.array(self._find_series(kind, name, rule), dtype=np.int64)
                selected = series if selected is None else np.intersect1d(selected, series, True)
        if selected is not None and not len(selected) and not self.is_partial:
            raise ValueError(f"No series is covered by {rule}. Remove or change it.")
        return np.arange(len(self)) if selected is None else selected

    def resolve_scopes(self, rule_class: Any) -> tuple[list[list[int]], IntArray]:
        """Return the indices of the rules of a class, by scope, and each series' scope or -1.

        The most specific scope wins: a product over a group, and a group over a zone.
        """
        indices_by_scope: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
        for index, rule in enumerate(self.rules):
            if isinstance(rule, rule_class):
                indices_by_scope[getattr(rule, "product", None), rule.group, rule.zone].append(
                    index
                )
        scopes = sorted(indices_by_scope, key=lambda scope: [name is not None for name in scope])
        scope_index = np.full(len(self), -1)
        for index, scope in enumerate(scopes):
            scope_index[self.select_series(self.rules[indices_by_scope[scope][0]], scope[0])] = (
                index
            )
        return [indices_by_scope[scope] for scope in scopes], scope_index

    def resolve_values(
        self, rule_class: Any, field: str | None, default: float, select_tightest: Any
    ) -> RuleValues:
        """Return each series' `field` of a class of rules. `select_tightest` is min or max."""
        scopes, scope_index = self.resolve_scopes(rule_class)
        tightest = [
            select_tightest((getattr(self.rules[i], field) if field else 1.0, i) for i in indices)
            for indices in scopes
        ]
        values, rule_index = zip(*tightest, (default, -1), strict=True)
        return RuleValues(np.array(values)[scope_index], np.array(rule_index)[scope_index])

    def _find_series(self, kind: str, name: str, rule: Rule) -> list[int]:
        if kind not in self._series_by_label:
            self._series_by_label[kind] = defaultdict(list)
            for series, label in enumerate(self._labels[kind]):
                self._series_by_label[kind][label].append(series)
        if name not in self._series_by_label[kind] and not self.is_partial:
            known = list(filter(None, self._series_by_label[kind]))
            remedy = (
                format_suggestion(name, known) if known else f"Name their column with `{kind}`."
            )
            raise ValueError(
                f"There is no {kind} called {quote_name(name)}, which is named in {rule}. {remedy}"
            )
        return self._series_by_label[kind][name]

    def _resolve_grids(self, unit: ArrayLike | None) -> tuple[list[Grid], IntArray, IntArray]:
        steps, step_index = self.resolve_scopes(single.Ladder | single.Endings)
        units, unit_index = self.resolve_scopes(single.CurrencyUnit)
        default = np.where((step_index < 0) & (unit_index < 0), 0.0 if unit is None else unit, 0.0)
        index_by_key: dict[tuple[int, int, float], int] = {(-1, -1, 0.0): -1}
        keys = zip(step_index.tolist(), unit_index.tolist(), default.tolist(), strict=True)
        grid_index = np.array([index_by_key.setdefault(key, len(index_by_key) - 1) for key in keys])
        grids, rule_indices = [], []
        for step, own_unit, default_unit in list(index_by_key)[1:]:
            indices = (steps[step] if step >= 0 else []) + (
                units[own_unit] if own_unit >= 0 else []
            )
            rules: Any = [self.rules[index] for index in indices]
            grids.append(build_grid(rules or [single.CurrencyUnit(default_unit)]))
            rule_indices.append(indices[0] if indices else -1)
        grid_index = np.where(self.frozen.is_set, -1, grid_index)
        return grids, grid_index, np.array([*rule_indices, -1])[grid_index]

    def _bind_joint_rules(self, stores: Iterable[Any] | None) -> Iterator[JointRuleBinding]:
        labels = [None] * len(self) if stores is None else list(stores)
        for rule in (rule for rule in self.rules if isinstance(rule, JointRule)):
            lookups = []
            for name in rule.products:
                series = self.select_series(rule, name).tolist()
                lookups.append({labels[index]: index for index in series})
                if len(lookups[-1]) < len(series):
                    raise ValueError(
                        f"The product {quote_name(name)} is listed twice in one store."
                    )
            common = [store for store in lookups[0] if all(store in lookup for lookup in lookups)]
            if not common and self.is_partial:
                continue
            if not common:
                raise ValueError(f"No store sells all the products in {rule}. Remove or change it.")
            members = [[lookup[store] for lookup in lookups] for store in common]
            yield JointRuleBinding(rule, np.array(members))


def _check_supported_by_pricers(rule: Rule) -> None:
    is_soft = getattr(rule, "priority", None) is not None
    needs_columns = isinstance(rule, single.CompetitorRatio | SizeDiscount | Target)
    if is_soft or needs_columns or rule.group or rule.zone:
        raise ValueError(
            f"A pricer cannot apply {rule}{' with a priority' * is_soft}. Groups, zones, "
            "priorities, competitors, sizes and targets are for recommend and forecast."
        )
