"""A fit as a scenario of kind "retail": the catalogue, its substitution and its sales history."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pricing.demand.curves import CURVES
from pricing.estimation.fitting import DemandFit
from pricing.estimation.prediction import PeriodPlan, predict_demand
from pricing.numerics.segments import fill_nan
from pricing.sales.costs import Costs
from pricing.sales.history import SalesHistory
from pricing.sales.regular_prices import forward_fill_values
from solvers.arrays import BoolArray, FloatArray

RECENT_WEEKS = 52
MAX_EFFECT_SIZE = 0.9
MIN_RUNS, MAX_RUNS = 2, 8
# The number of runs is chosen so that each simulated week fits about this many rows in all.
TARGET_ROW_COUNT = 100_000
MAX_ELASTICITY_MAGNITUDE = 50.0


def check_weekly_periods(history: SalesHistory) -> None:
    """Raise ValueError unless the periods are weeks, or numbers that can stand for weeks."""
    calendar = history.calendar
    if calendar.dated and calendar.unit != "week":
        remedy = ' Sum the sales with `period="week"`.' * (calendar.unit == "day")
        raise ValueError(
            f"A retail scenario needs weekly sales, and a period of "
            f"{history.import_summary.source} is {calendar.step} days long.{remedy}"
        )


def build_retail_scenario(
    fit: DemandFit, costs: Costs, is_included: BoolArray, history_name: str
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the entries of a scenario file, and the sales to save beside it as `history_name`."""
    catalogue, parameters = fit.history.catalogue, fit.parameters
    posterior = predict_demand(fit, catalogue.current_price)
    units = posterior.demand.reference_units

    def compute_mean(values: FloatArray, maximum: float = MAX_EFFECT_SIZE) -> float:
        """Return the mean of `values` weighted by revenue, clipped to [0, `maximum`]."""
        weights = (units * catalogue.current_price)[is_included]
        return float(np.clip(np.average(values[is_included], weights=weights), 0, maximum))

    market: dict[str, Any] = {
        "demand": CURVES[fit.curve],
        "substitution": compute_mean(parameters.nesting),
        "noise": compute_mean(np.sqrt(np.log1p(parameters.noise))),
        "drift": compute_mean(np.sqrt(parameters.level_step_variance)),
    }
    columns = {
        "name": [product or "unnamed" for product in catalogue.product],
        "store": catalogue.store,
        "group": catalogue.group,
        "price": catalogue.current_price / (1 + costs.tax),
        "cost": costs.net,
        "units": units,
        "elasticity": np.maximum(posterior.demand.slopes, -MAX_ELASTICITY_MAGNITUDE),
        "elasticity_std": np.sqrt(posterior.slope_variance),
    }
    if promotions := _summarize_promotions(fit):
        market |= promotions | {"promotion_dip": compute_mean(parameters.dip, 5.0)}
        depth = np.mean(promotions["promotion_depth"])
        columns["promo_elasticity"] = _compute_promo_elasticities(fit, units, 1 - depth)
    products = pd.DataFrame(columns)
    sales = _build_sales_table(fit, costs, products)[
        is_included[fit.history.sales.series.segment_ids]
    ]
    scenario = {
        "kind": "retail",
        "title": f"The weekly job on {Path(fit.history.import_summary.source).name}",
        "description": "Each run continues the sales history on the fitted demand, with true "
        "elasticities drawn from their intervals. Seasons and covariates are left out.",
        "rounds": 52,
        "runs": int(np.clip(TARGET_ROW_COUNT // len(sales), MIN_RUNS, MAX_RUNS)),
        "history": history_name,
        "market": market,
        "products": [
            {key: value for key, value in product.items() if value != ""}
            for product in products[is_included].to_dict("records")
        ],
    }
    return scenario, sales


def _summarize_promotions(fit: DemandFit) -> dict[str, Any]:
    """Return the rate of recent discounts, and a uniform range with their mean and variance."""
    sales = fit.history.sales
    is_recent = sales.period >= len(fit.history.calendar.starts) - RECENT_WEEKS
    discount = (1 - sales.price / fit.design.regular_price)[is_recent]
    depths = discount[discount > 0]
    if not len(depths):
        return {}
    half_range = min(np.sqrt(3) * depths.std(), depths.mean())
    depth_range = depths.mean() + np.array([-half_range, half_range])
    return {
        "promotion_rate": min(len(depths) / len(discount), MAX_EFFECT_SIZE),
        "promotion_depth": np.minimum(depth_range, MAX_EFFECT_SIZE).tolist(),
        "promotion_column": bool(sales.promo.any()),
    }


def _compute_promo_elasticities(
    fit: DemandFit, regular_units: FloatArray, price_ratio: float
) -> FloatArray:
    """Return the elasticity of attraction in a usual promotion, its display's effect included."""
    prices = fit.history.catalogue.current_price
    demand = predict_demand(fit, prices, PeriodPlan(promo_prices=prices * price_ratio)).demand
    # With a whole nest promoted, its units grow by its mean attraction ** (1 - nesting).
    nest_lift = demand.sum_by_nest(demand.reference_units) / demand.sum_by_nest(regular_units)
    log_attraction = np.log(demand.reference_units / regular_units)
    log_attraction += np.log(nest_lift) * demand.nesting / (1 - demand.nesting)
    return np.asarray(np.clip(log_attraction / np.log(price_ratio), -MAX_ELASTICITY_MAGNITUDE, 0))


def _build_sales_table(fit: DemandFit, costs: Costs, products: pd.DataFrame) -> pd.DataFrame:
    """Return the history in the layout that the simulated market exports."""
    sales, calendar = fit.history.sales, fit.history.calendar
    series_ids, starts = sales.series.segment_ids, calendar.starts[sales.period]
    labels = products[["name", "store", "group"]].iloc[series_ids].reset_index(drop=True)
    table = labels.rename(columns={"name": "product", "group": "category"}).assign(
        date=starts.astype("datetime64[D]") if calendar.dated else starts,
        price=(sales.price / (1 + costs.tax)).round(8),
        units=sales.units,
        cost=fill_nan(forward_fill_values(sales.cost, sales.series), costs.net[series_ids]),
        promo=sales.promo.astype(np.int64),
        sold_out=sales.sold_out.astype(np.int64),
    )
    optional = table[["store", "category", "promo", "sold_out"]]
    return table.drop(columns=optional.columns[~optional.astype(bool).any()])
