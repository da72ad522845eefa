"""Every rule of a catalogue, stated for each series: bounds, joint rows and shared prices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pricing.recommendation.guardrails import DefaultBounds
from pricing.rules import Grid, PriceBound, Rules, RuleSet, resolve_rules
from pricing.rules.base import PrioritizedRule, format_money, quote_name
from pricing.rules.bounds import compute_rule_bounds
from pricing.rules.category import SizeDiscount
from pricing.rules.single import CompetitorRatio
from pricing.sales.history import SalesHistory, SeriesTable
from pricing.tables.headers import normalize_label
from solvers.arrays import BoolArray, FloatArray, IntArray

# The `rule_index` of constraints that are not in `RuleSet.rules`.
NO_RULE, ZONE, FAMILY, COST, DEFAULT_STEP, OBSERVED_RANGE, DRIFT = range(-1, -8, -1)


class JointRows(NamedTuple):
    """matrix prices <= rhs, with a SciPy CSR `matrix` of shape (rows, series).

    `rank` is 0 for a hard row, and larger for a row that is relaxed earlier.
    """

    matrix: Any
    rhs: FloatArray
    rule_index: IntArray
    rank: IntArray

    def select(self, rows: IntArray) -> "JointRows":
        """Return the given rows."""
        return JointRows(self.matrix[rows], self.rhs[rows], self.rule_index[rows], self.rank[rows])

    def get_first_columns(self) -> IntArray:
        """Return the first column of each row."""
        return np.asarray(self.matrix.indices[self.matrix.indptr[:-1]], dtype=np.int64)


class SeriesConstraints(NamedTuple):
    """The constraints on the next prices. Arrays have one entry for each series.

    Attributes:
        hard_bounds: Bounds that a price must reach, if need be over several periods.
        step_bounds: Bounds on the change in one period. They outrank every other constraint.
        default_bounds: Bounds that yield to any rule.
        family_index, zone_index: Series that are equal in both share a price.
        grids, grid_index: The distinct grids, and each series' index, or -1 for a frozen price.
        is_fixed: Whether the series keeps its current price, whatever the rules say.
    """

    catalogue: SeriesTable
    rule_set: RuleSet
    current: FloatArray
    hard_bounds: list[PriceBound]
    step_bounds: list[PriceBound]
    default_bounds: list[PriceBound]
    rows: JointRows
    family_index: IntArray
    zone_index: IntArray
    grids: list[Grid]
    grid_index: IntArray
    is_fixed: BoolArray

    def list_bounds(self) -> list[PriceBound]:
        """Return the bounds of all three kinds."""
        return [*self.hard_bounds, *self.step_bounds, *self.default_bounds]

    def map_bounds(self, function: Callable[[PriceBound], PriceBound]) -> "SeriesConstraints":
        """Return the constraints with `function` applied to every bound."""
        return self._replace(
            hard_bounds=list(map(function, self.hard_bounds)),
            step_bounds=list(map(function, self.step_bounds)),
            default_bounds=list(map(function, self.default_bounds)),
        )

    def describe_row(self, row: int) -> str:
        """Describe the rule behind one of `rows`."""
        rule = self.rule_set.rules[self.rows.rule_index[row]]
        if not isinstance(rule, SizeDiscount):
            return str(rule)
        start = self.rows.matrix.indptr[row]
        names = (self.catalogue.product[i] for i in self.rows.matrix.indices[start : start + 2])
        return f"{rule} between {' and '.join(map(quote_name, names))}"

    def describe_sharing(self, series: int) -> str:
        """Describe the rule that makes one series share its price."""
        family, zone = self.catalogue.family[series], self.catalogue.zone[series]
        scopes = [f"for the family {quote_name(family)}"] if family else []
        if self.zone_index[series] < 0:
            scopes.append("in all stores")
        elif zone:
            scopes.append(f"in zone {quote_name(zone)}")
        return " ".join(["one price", *scopes])


def encode_labels(labels: Sequence[str]) -> IntArray:
    """Return codes that ignore letter case and spacing, with -1 for an empty label."""
    codes, distinct = pd.factorize(np.array(labels, dtype=object))
    normalized = np.array([normalize_label(label) or None for label in distinct], dtype=object)
    return np.asarray(pd.factorize(normalized)[0][codes], dtype=np.int64)


def list_zones(catalogue: SeriesTable) -> list[str]:
    """Return each series' zone. Without zones, each store is a zone."""
    return catalogue.zone if any(catalogue.zone) else catalogue.store


def build_rule_set(history: SalesHistory, rules: Rules, is_partial: bool = False) -> RuleSet:
    """Resolve `rules` against the series of `history`, matching names in any letter case.

    With `is_partial`, the history is one partition, and rules may name what is in others.

    Raises:
        ValueError: A rule names an unknown product, group or zone, or needs a missing column.
    """
    catalogue, resolved = history.catalogue, resolve_rules(rules)
    columns = history.import_summary.columns
    for rule in resolved:
        roles = {SizeDiscount: ("brand", "size"), CompetitorRatio: ("competitor",)}
        for role in roles.get(type(rule), ()):
            if role not in columns:
                raise ValueError(f"Name the column of each {role} with `{role}`, or remove {rule}.")
    has_size_rule = any(isinstance(x, SizeDiscount) and not (x.group or x.zone) for x in resolved)
    if "brand" in columns and "size" in columns and not has_size_rule:
        resolved = (*resolved, SizeDiscount(0.0))
    return RuleSet(
        resolved,
        _match_label_spelling(
            catalogue.product, (name for rule in resolved for name in rule.products)
        ),
        catalogue.store,
        catalogue.currency_unit,
        _match_label_spelling(catalogue.group, (rule.group for rule in resolved)),
        _match_label_spelling(list_zones(catalogue), (rule.zone for rule in resolved)),
        is_partial,
    )


def list_linked_products(rules: Rules) -> list[tuple[str, ...]]:
    """Return the sets of products that joint rules tie, which must share a partition."""
    return [rule.products for rule in resolve_rules(rules) if len(rule.products) > 1]


def _match_label_spelling(labels: list[str], names: Iterable[str | None]) -> list[str]:
    """Return `labels`, spelled as the rules spell them."""
    spellings: dict[str, str] = {}
    for name in filter(None, names):
        if (other := spellings.setdefault(normalize_label(name), name)) != name:
            raise ValueError(
                f"The rules name both {quote_name(other)} and {quote_name(name)}. Use one spelling."
            )
    if not spellings:
        return labels
    respelled = {label: spellings.get(normalize_label(label), label) for label in set(labels)}
    return [respelled[label] for label in labels]


def build_constraints(
    catalogue: SeriesTable,
    rule_set: RuleSet,
    current: FloatArray,
    cost: FloatArray,
    same_price: bool = False,
) -> SeriesConstraints:
    """Return the user's constraints, given `current` prices and each series' `cost` with tax."""
    bounds = [*compute_rule_bounds(rule_set, current, cost), *_build_bands(catalogue, rule_set)]
    is_step = [bound.rule_index is rule_set.max_change.rule_index for bound in bounds]
    families, zones = encode_labels(catalogue.family), encode_labels(catalogue.zone)
    zones = np.where(zones >= 0, zones, zones.max() + 2 + encode_labels(catalogue.store))
    return SeriesConstraints(
        catalogue,
        rule_set,
        current,
        hard_bounds=[bound for bound, flag in zip(bounds, is_step, strict=True) if not flag],
        step_bounds=[bound for bound, flag in zip(bounds, is_step, strict=True) if flag],
        default_bounds=[],
        rows=_build_joint_rows(catalogue, rule_set, current),
        family_index=np.where(families >= 0, -1 - families, catalogue.product_code),
        zone_index=np.full(len(current), -1) if same_price else zones,
        grids=rule_set.grids,
        grid_index=rule_set.grid_index,
        is_fixed=np.zeros(len(current), dtype=bool),
    )


def add_default_bounds(
    constraints: SeriesConstraints, defaults: DefaultBounds, is_exempt: BoolArray
) -> SeriesConstraints:
    """Add the guardrails. Series that are `is_exempt` lose the default lower bounds."""
    cost, step, observed_range, drift = (
        bound._replace(lower=np.where(is_exempt, 0.0, bound.lower), rule_index=index)
        for bound, index in zip(defaults, (COST, DEFAULT_STEP, OBSERVED_RANGE, DRIFT), strict=True)
    )
    return constraints._replace(
        hard_bounds=[*constraints.hard_bounds, cost],
        step_bounds=[*constraints.step_bounds, step],
        default_bounds=[observed_range, drift],
    )


def _build_bands(catalogue: SeriesTable, rule_set: RuleSet) -> Iterator[PriceBound]:
    low = rule_set.resolve_values(CompetitorRatio, "low", np.nan, max)
    if low.is_set.any():
        high = rule_set.resolve_values(CompetitorRatio, "high", np.nan, min)
        prices = catalogue.competitor_price
        yield PriceBound(
            lambda i: f"{rule_set.rules[low.rule_index[i]]} of {format_money(prices[i])}",
            low.values * prices,
            high.values * prices,
            low.rule_index,
        )


def _build_joint_rows(catalogue: SeriesTable, rule_set: RuleSet, current: FloatArray) -> JointRows:
    # Each block has the members and weights, of shape (rows, terms), the rhs and the rule index.
    blocks: list[tuple[IntArray, Any, Any, Any]] = [_build_size_rows(catalogue, rule_set)]
    index_by_id = {id(rule): index for index, rule in enumerate(rule_set.rules)}
    for rule, members in rule_set.joint_bindings:
        for weights, constant, factor in rule.build_inequalities():
            rhs = constant + factor * current[members] @ weights
            blocks.append((members, weights, rhs, index_by_id[id(rule)]))
    columns = np.concatenate([block[0].ravel() for block in blocks])
    values = np.concatenate([np.broadcast_to(x[1], x[0].shape).ravel() for x in blocks])
    term_counts = np.concatenate([np.full(*block[0].shape) for block in blocks])
    rhs = np.concatenate([np.broadcast_to(block[2], len(block[0])) for block in blocks])
    rule_index = np.concatenate([np.broadcast_to(block[3], len(block[0])) for block in blocks])
    matrix = csr_array(
        (values, columns, np.r_[0, np.cumsum(term_counts)]), (len(rhs), len(current))
    )
    ranks = [rule.rank if isinstance(rule, PrioritizedRule) else 0 for rule in rule_set.rules]
    return JointRows(matrix, rhs, rule_index, np.array([*ranks, 0])[rule_index])


def _build_size_rows(
    catalogue: SeriesTable, rule_set: RuleSet
) -> tuple[IntArray, FloatArray, float, IntArray]:
    """Pair each series with those of the next smaller size in its brand, group and store."""
    discount, size = rule_set.resolve_values(SizeDiscount, "share", 0.0, max), catalogue.size
    pairs = np.zeros((0, 2), dtype=np.int64)
    if discount.is_set.any():
        keys = {key: encode_labels(getattr(catalogue, key)) for key in ("brand", "group", "store")}
        has_rule = discount.is_set & (keys["brand"] >= 0) & (size > 0) & ~catalogue.discontinued
        table = pd.DataFrame({**keys, "size": size, "series": np.arange(len(size))})[has_rule]
        table["level"] = table.groupby(list(keys))["size"].rank(method="dense")
        merged = table.merge(table.assign(level=table["level"] + 1), on=[*keys, "level"])
        pairs = merged[["series_x", "series_y"]].to_numpy()
    larger, smaller = pairs.T
    max_ratio = (1 - discount.values[larger]) * size[larger] / size[smaller]
    return pairs, np.c_[np.ones(len(pairs)), -max_ratio], 0.0, discount.rule_index[larger]
