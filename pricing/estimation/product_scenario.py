"""A fit as a scenario of kind "product": an independent demand curve for each series."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pricing.demand.curves import CONSTANT_ELASTICITY, CURVES, LINEAR
from pricing.estimation.fitting import DemandFit
from pricing.estimation.prediction import predict_demand
from pricing.estimation.terms import TermKind
from pricing.numerics.segments import Segments
from pricing.sales.costs import Costs
from pricing.sales.history import SalesHistory
from solvers.arrays import BoolArray, FloatArray

MIN_ROUNDS, MAX_ROUNDS = 52, 10_000
MIN_RUNS, MAX_RUNS = 3, 20
# The number of runs is chosen to simulate about this many prices in all.
TARGET_PRICE_COUNT = 100_000
# Policies may go this far, as a share, outside the prices seen.
PRICE_RANGE_MARGIN = 0.1


class SimulatedCovariate(NamedTuple):
    """A [[covariates]] table. In each series it adds `effect * (value - origin)` to log units."""

    table: dict[str, Any]
    effect: FloatArray
    origin: FloatArray


def build_product_scenario(fit: DemandFit, costs: Costs, is_included: BoolArray) -> dict[str, Any]:
    """Return the entries of a scenario file for the series where `is_included` is true."""
    history, covariates = fit.history, list(_list_covariates(fit))
    products, sales_kind = _build_products(fit, costs, covariates, is_included)
    rounds = int(np.clip(len(history.calendar.starts), MIN_ROUNDS, MAX_ROUNDS))
    source = Path(history.import_summary.source).name
    description = f"A round is one {history.calendar.unit}. The fitted demand is taken as true."
    scenario: dict[str, Any] = {
        "title": f"Demand fitted to {source}",
        "description": description + " Substitution is left out." * any(fit.parameters.nesting),
        "rounds": rounds,
        "runs": int(np.clip(TARGET_PRICE_COUNT // (rounds * len(products)), MIN_RUNS, MAX_RUNS)),
    }
    curve = "clipped-linear" if fit.curve == LINEAR else CURVES[fit.curve]
    demand, tables = {"curve": curve, "sales": sales_kind}, [each.table for each in covariates]
    if len(products) > 1:
        scenario |= {"demand": demand, "products": products}
    else:
        (product,) = products
        scenario["title"] = f"{product.pop('name')}, fitted to {source}"
        for table, effect in zip(tables, product.pop("effects", {}).values(), strict=True):
            table["effect"] = effect
        price = {key: product.pop(key) for key in ("low", "high", "cost", "start")}
        scenario |= {"price": price, "demand": demand | product}
    return scenario | ({"covariates": tables} if tables else {})


def _list_covariates(fit: DemandFit) -> Iterator[SimulatedCovariate]:
    """Yield the named terms. Demand at their origins is that of the coming period."""
    sales, design, specification = fit.history.sales, fit.design, fit.model.specification
    columns = {covariate.name: covariate.values for covariate in sales.covariates}
    for index, term in enumerate(specification.terms):
        if not term.name or term.kind is TermKind.DEFAULT_TREND:
            continue
        if (calendar_column := specification.calendar_columns.get(term)) is not None:
            values = calendar_column[sales.period] * term.scale
        else:
            values = columns[term.name]
        table = {"name": term.name, **_fit_covariate_process(values, fit.history)}
        origin = design.centers[:, index] + design.coming_columns[:, index] * term.scale
        if "mean" in table:
            origin = origin + table["mean"] - sales.series.mean(values)
        effect = fit.posterior.coefficients.mean[:, index] / term.scale
        yield SimulatedCovariate(table, effect, origin)


def _fit_covariate_process(values: FloatArray, history: SalesHistory) -> dict[str, Any]:
    """Return a replay if all series share `values`, and otherwise a Bernoulli or AR(1) process."""
    series, periods = (
        history.sales.series,
        Segments(history.sales.period, len(history.calendar.starts)),
    )
    shared = periods.max(values)
    if np.nanmax(shared - periods.min(values)) <= 1e-3 * values.std():
        return {"kind": "replay", "values": shared[~np.isnan(shared)][-MAX_ROUNDS:].tolist()}
    if np.isin(values, (0, 1)).all():
        return {"kind": "on-off", "chance": values.mean()}
    deviations = values - series.mean(values)[series.segment_ids]
    autocovariance = deviations[1:] @ (deviations[:-1] * (np.diff(series.segment_ids) == 0))
    return {
        "kind": "autocorrelated",
        "mean": values.mean(),
        "sd": deviations.std(),
        "correlation": np.clip(autocovariance / (deviations @ deviations), -0.99, 0.99).round(2),
    }


def _build_products(
    fit: DemandFit, costs: Costs, covariates: list[SimulatedCovariate], is_included: BoolArray
) -> tuple[list[dict[str, Any]], str]:
    """Return the [[products]] tables, and the distribution of sales that suits most of them."""
    catalogue, tax_factor = fit.history.catalogue, 1 + costs.tax
    posterior = predict_demand(fit, fit.design.mean_price)
    units, price = posterior.demand.reference_units, fit.design.mean_price / tax_factor
    scale = units if fit.curve == LINEAR else 1.0
    slope = scale * posterior.demand.compute_own_elasticities()
    intercept = units if fit.curve == LINEAR else np.log(units)
    if fit.curve == CONSTANT_ELASTICITY:
        intercept = intercept - slope * np.log(price)
    else:
        intercept, slope = intercept - slope, slope / price
    effects = {each.table["name"]: scale * each.effect for each in covariates}
    start = catalogue.current_price / tax_factor
    highest = np.fmax(catalogue.highest_price / tax_factor, costs.net)
    columns = {
        "low": np.minimum(catalogue.lowest_price / tax_factor * (1 - PRICE_RANGE_MARGIN), start),
        "high": np.maximum(highest * (1 + PRICE_RANGE_MARGIN), start),
        "cost": costs.net,
        "start": start,
        "intercept": intercept - sum(scale * each.effect * each.origin for each in covariates),
        "slope": slope,
    }
    variance = posterior.noise_variance
    if np.mean((variance < 2 * (variance - fit.parameters.noise))[is_included]) > 0.5:
        sales_kind = "poisson"
    elif fit.curve == LINEAR:
        sales_kind, columns["noise"] = "normal", units * np.sqrt(variance)
    else:
        sales_kind, columns["noise"] = "lognormal", np.sqrt(np.log1p(variance))
    names, products = catalogue.names, []
    for index in np.flatnonzero(is_included).tolist():
        product = {"name": names[index]} | {key: values[index] for key, values in columns.items()}
        if effects:
            product["effects"] = {name: values[index] for name, values in effects.items()}
        products.append(product)
    return products, sales_kind
