"""The price sheet: each new price and its expected outcome, largest gain first."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.common.text import format_parameters
from pricing.estimation.prediction import forecast_units
from pricing.recommendation.result import Recommendations
from pricing.recommendation.rule_costs import RuleCost
from pricing.recommendation.targets import build_result
from pricing.rules import Target
from pricing.sales.history import SalesHistory
from pricing.sales.summary import build_import_attrs
from solvers.arrays import FloatArray, IntArray

MAX_LISTED_RULE_COSTS = 50


class SheetPart(NamedTuple):
    """One partition's rows, in the order of its catalogue, and its additive totals.

    Attributes:
        attrs: What the fit chose, which is the same in every partition.
        target_totals: Each target's numerator and denominator, of shape (targets, 2).
    """

    rows: pd.DataFrame
    attrs: dict[str, Any]
    notes: list[str]
    rule_costs: list[RuleCost]
    targets: list[Target]
    target_totals: FloatArray


def build_sheet_part(recommendations: Recommendations) -> SheetPart:
    """Return one row for each series."""
    fit, costs, prices = recommendations.fit, recommendations.costs, recommendations.prices
    catalogue, after = fit.history.catalogue, recommendations.after
    # A discontinued series sells nothing, and one with no whole period has no forecast.
    mask = np.where(fit.history.sales.series.count_rows() > 0, ~catalogue.discontinued, np.nan)
    forecast = forecast_units(fit, prices, recommendations.inputs.period)
    unit_range = (
        np.minimum([forecast.low, forecast.high], recommendations.inputs.clearance.unit_limits)
        * mask
    )
    profit_range = (prices / (1 + costs.tax) - costs.net) * unit_range
    rows = pd.DataFrame(
        {
            "product": catalogue.product,
            "store": catalogue.store,
            "current_price": recommendations.current,
            "price": prices,
            "cost": costs.net,
            "expected_units": _round_figures(after.units * mask),
            "expected_profit": _round_figures(after.profit * mask),
            "reason": recommendations.reasons,
            "status": recommendations.statuses,
            "change": _round_figures(prices / recommendations.current - 1),
            "expected_gain": _round_figures(recommendations.gains.total),
            "expected_revenue": _round_figures(after.revenue * mask),
            "units_low": _round_figures(unit_range[0]),
            "units_high": _round_figures(unit_range[1]),
            "profit_low": _round_figures(profit_range.min(axis=0)),
            "profit_high": _round_figures(profit_range.max(axis=0)),
            "elasticity": _round_figures(fit.elasticities.estimate),
            "cost_source": np.select([costs.assumed, costs.net > 0], ["assumed", "file"], ""),
            "substitution_effect": _round_figures(recommendations.gains.substitution),
            "group": catalogue.group,
            "zone": catalogue.zone,
            "is_holdout": recommendations.inputs.is_holdout,
        }
    )
    problem = recommendations.inputs.problem
    metrics, units = problem.targets.list_metrics(), problem.demand.predict_units(prices)
    return SheetPart(
        rows,
        {**fit.build_attrs(), "objective": recommendations.objective},
        [*fit.model.specification.notes, *recommendations.inputs.notes],
        recommendations.compute_rule_costs(),
        [metric.rule for metric in metrics],
        np.array([metric.compute_totals(prices, units) for metric in metrics]),
    )


def merge_sheet_parts(
    parts: Sequence[SheetPart], series_indices: Sequence[IntArray], overview: SalesHistory
) -> pd.DataFrame:
    """Return the sheet. Its `attrs` hold what concerns all rows."""
    sheet = pd.concat([part.rows for part in parts], ignore_index=True)
    order = np.lexsort((np.concatenate(series_indices), -sheet["expected_gain"]))
    sheet = sheet.take(order).reset_index(drop=True)
    if (names_parameter := sheet["reason"].str.contains("`", regex=False)).any():
        sheet.loc[names_parameter, "reason"] = sheet["reason"][names_parameter].map(
            format_parameters
        )
    sums: dict[str, FloatArray] = defaultdict(lambda: np.zeros(2))
    for entry in (entry for part in parts for entry in part.rule_costs):
        sums[entry.description] += entry.cost, entry.series_count
    rule_costs = [RuleCost(name, float(x[0].round(4)), int(x[1])) for name, x in sums.items()]
    rule_costs.sort(key=lambda entry: -entry.cost)
    totals = np.sum([part.target_totals for part in parts], axis=0)
    results = list(map(build_result, parts[0].targets, totals))
    import_attrs = build_import_attrs(overview)
    notes = [*import_attrs["notes"], *dict.fromkeys(x for part in parts for x in part.notes)]
    notes += [
        f"These prices reach {result.value:.4f}, as near as they can come to {result.description}."
        for result in results
        if not result.is_met
    ]
    sheet.attrs = {
        **parts[0].attrs,
        **import_attrs,
        "notes": notes,
        "rule_costs": [entry._asdict() for entry in rule_costs[:MAX_LISTED_RULE_COSTS]],
        "targets": [result._asdict() for result in results],
    }
    return sheet


def _round_figures(values: FloatArray) -> FloatArray:
    """Round to four decimals, which hides floating-point error that depends on the row order."""
    return values.round(4) + 0.0
