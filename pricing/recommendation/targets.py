"""Targets on the price index, margin rate, revenue and units, as constraints on all prices."""

import math
from typing import NamedTuple

import numpy as np

from pricing.demand.nested import NestedDemand
from pricing.estimation.fitting import DemandFit
from pricing.numerics.segments import fill_nan
from pricing.recommendation.objective import (
    CONSTANT,
    PER_PRICE,
    PER_REVENUE,
    PER_UNIT,
    evaluate_terms,
)
from pricing.rules import RuleSet
from pricing.rules.category import Target
from solvers.arrays import FloatArray, IntArray

# The multiplier search nests one level for each bound that overlaps another.
MAX_LAYERS = 8
SLACK_TOLERANCE = 1e-10


class TargetResult(NamedTuple):
    """A target's metric at some prices, and whether that is within its bounds."""

    description: str
    value: float
    is_met: bool


class TargetMetric(NamedTuple):
    """A target's value as a ratio of two objectives over its `series`, of shape (4, series)."""

    rule: Target
    series: IntArray
    numerator: FloatArray
    denominator: FloatArray

    def compute_totals(self, prices: FloatArray, units: FloatArray) -> FloatArray:
        """Return the numerator and the denominator, given the prices and units of all series."""
        objectives = np.array([self.numerator, self.denominator])
        return np.asarray(
            evaluate_terms(objectives, prices[self.series], units[self.series]).sum(axis=1)
        )


def build_result(rule: Target, totals: FloatArray) -> TargetResult:
    """Return a target's result, given the catalogue's `TargetMetric.compute_totals`.

    Raises:
        ValueError: The target is on the margin rate of series with no costs.
    """
    if not totals[1] > 0:
        raise ValueError(f"Give costs with `cost` or `margin`, or remove {rule}.")
    value = float(totals[0] / totals[1])
    lower = -math.inf if rule.at_least is None else rule.at_least
    upper = math.inf if rule.at_most is None else rule.at_most
    return TargetResult(str(rule), value, lower - 1e-8 <= value <= upper + 1e-8)


class TargetSystem(NamedTuple):
    """One constraint for each bound of each target, in layers of constraints on disjoint nests.

    Attributes:
        metrics: The target of each constraint, in order of rank.
        layer_index: The layer of each constraint.
        revenues: The revenue that each constraint covers.
        sizes: Its metric's denominator at current prices, by which its terms are divided.
        slack_offsets: In one partition of several, what the others add to each slack.
        layers: The terms of the slacks, of shape (layers, 4, series).
        constraint_index: Each series' constraint in each layer or -1, of shape (layers, series).
    """

    metrics: list[TargetMetric]
    layer_index: IntArray
    revenues: FloatArray
    sizes: FloatArray
    layers: FloatArray
    constraint_index: IntArray
    slack_offsets: FloatArray | None = None

    def compute_slacks(self, prices: FloatArray, units: FloatArray) -> FloatArray:
        """Return each constraint's slack. It is negative if the constraint is violated."""
        terms = evaluate_terms(self.layers, prices, units).ravel()
        offsets = 0.0 if self.slack_offsets is None else self.slack_offsets
        sums = np.bincount(self.constraint_index.ravel() + 1, terms, len(self.metrics) + 1)
        return np.asarray(sums[1:] + offsets + SLACK_TOLERANCE)

    def build_lagrangian(self, objective: FloatArray, multipliers: FloatArray) -> FloatArray:
        """Return `objective` plus each constraint's slack times its revenue and multiplier."""
        weights = np.r_[multipliers * self.revenues, 0.0][self.constraint_index]
        return np.asarray(objective + (weights[:, None] * self.layers).sum(axis=0))

    def list_metrics(self) -> list[TargetMetric]:
        """Return each target once, although it may have two constraints."""
        return list({id(metric): metric for metric in self.metrics}.values())

    def remove_layer(self, layer: int) -> "TargetSystem":
        """Return the system in which the constraints of one layer always hold."""
        is_kept = np.arange(len(self.layers)) != layer
        offsets = self.slack_offsets
        offsets = None if offsets is None else offsets * is_kept[self.layer_index]
        return self._replace(layers=self.layers * is_kept[:, None, None], slack_offsets=offsets)


class TargetConstraint(NamedTuple):
    """The constraint `sign` * (metric - `bound`) >= 0, over the `series` of a target."""

    rule: Target
    series: IntArray
    sign: int
    bound: float
    layer: int


def list_target_constraints(rule_set: RuleSet, nest_index: IntArray) -> list[TargetConstraint]:
    """Return the constraints in order of rank, each in a layer above those that it overlaps."""
    rules = sorted((x for x in rule_set.rules if isinstance(x, Target)), key=lambda x: x.rank)
    constraints, depths = [], np.zeros(nest_index.max() + 1, dtype=np.int64)
    for rule in rules:
        series = rule_set.select_series(rule)
        for sign, bound in ((1, rule.at_least), (-1, rule.at_most)):
            if bound is None:
                continue
            if (layer := int(depths[nest_index[series]].max(initial=0))) == MAX_LAYERS:
                raise ValueError(
                    f"At most {MAX_LAYERS} bounds of targets may overlap. Remove {rule}."
                )
            depths[nest_index[series]] = layer + 1
            constraints.append(TargetConstraint(rule, series, sign, bound, layer))
    return constraints


def build_target_system(
    fit: DemandFit,
    rule_set: RuleSet,
    demand: NestedDemand,
    current: FloatArray,
    costs: FloatArray,
) -> TargetSystem:
    """Return the targets of `rule_set`. `costs` include tax, and may be NaN.

    Raises:
        ValueError: A target has a base date outside the history.
    """
    constraints = list_target_constraints(rule_set, demand.nest_index)
    layer_index = np.array([constraint.layer for constraint in constraints], dtype=np.int64)
    layers = np.zeros((layer_index.max(initial=-1) + 1, 4, len(current)))
    constraint_index = np.full((len(layers), len(current)), -1)
    units, (revenues, sizes) = demand.predict_units(current), np.zeros((2, len(constraints)))
    dates = dict.fromkeys(constraint.rule.base_date for constraint in constraints)
    base_prices = {date: _find_base_prices(fit, current, date) for date in dates}
    metrics: list[TargetMetric] = []
    for index, (rule, series, sign, bound, layer) in enumerate(constraints):
        is_second_bound = metrics and metrics[-1].rule is rule
        prices = base_prices[rule.base_date]
        metric = (
            metrics[-1]
            if is_second_bound
            else _build_metric(rule, series, demand, units, prices, costs)
        )
        size = metric.compute_totals(current, units)[1]
        # A constraint may cover no series of a partition, or none with a cost.
        revenues[index], sizes[index] = np.maximum([units[series] @ current[series], size], 1e-30)
        layers[layer][:, series] = (
            sign * (metric.numerator - bound * metric.denominator) / sizes[index]
        )
        constraint_index[layer, series] = index
        metrics.append(metric)
    return TargetSystem(metrics, layer_index, revenues, sizes, layers, constraint_index)


def _build_metric(
    rule: Target,
    series: IntArray,
    demand: NestedDemand,
    units: FloatArray,
    base_prices: FloatArray,
    costs: FloatArray,
) -> TargetMetric:
    numerator, denominator = np.zeros((2, 4, len(series)))
    weights, prices = units[series], base_prices[series]
    has_cost = ~np.isnan(costs[series])
    if rule.metric == "price_index":
        numerator[PER_PRICE], denominator[CONSTANT] = weights, weights * prices
    elif rule.metric == "margin_rate":
        numerator[PER_REVENUE] = denominator[PER_REVENUE] = has_cost
        numerator[PER_UNIT] = -np.nan_to_num(costs[series])
    else:
        numerator[PER_REVENUE if rule.metric == "revenue" else PER_UNIT] = 1
        base_units = demand.predict_units(base_prices)[series]
        denominator[CONSTANT] = evaluate_terms(numerator, prices, base_units)
    return TargetMetric(rule, series, numerator, denominator)


def _find_base_prices(fit: DemandFit, current: FloatArray, date: object) -> FloatArray:
    """Return each series' regular price on `date`, or its first one if it began later."""
    if date is None:
        return current
    calendar, sales = fit.history.calendar, fit.history.sales
    day = date if isinstance(date, int) else np.datetime64(str(date), "D").astype(int)
    is_inside = calendar.starts[0] <= day < calendar.starts[-1] + 2 * calendar.step
    if isinstance(date, int) == calendar.dated or not is_inside:
        raise ValueError(
            f"The base_date {date} is outside the sales history, which runs from "
            f"{calendar.format_period(0)} to {calendar.format_period(-1)}. Give one of its periods."
        )
    if day >= calendar.starts[-1] + calendar.step:
        return current
    regular = fit.design.regular_price
    is_earlier = calendar.starts[sales.period] <= day
    latest = sales.series.select(is_earlier).take_last(regular[is_earlier], 1)[:, 0]
    return fill_nan(fill_nan(latest, sales.series.take_first(regular, 1)[:, 0]), current)
