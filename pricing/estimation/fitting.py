"""From a sales history to each series' demand."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.common.validation import check_integer
from pricing.demand.curves import CONSTANT_ELASTICITY, CURVES, EXPONENTIAL, LINEAR
from pricing.estimation.backtest import Backtest, run_backtest
from pricing.estimation.design_matrix import Design
from pricing.estimation.elasticity import (
    Elasticities,
    compute_elasticities,
    compute_slopes,
    get_coefficients,
)
from pricing.estimation.options import FitOptions as FitOptions
from pricing.estimation.options import Workers as Workers
from pricing.estimation.partition import PartitionFit, SeriesPosterior
from pricing.estimation.passes import (
    SharedModel,
    build_local_runner,
    estimate_shared_model,
    specify_shared_model,
)
from pricing.estimation.terms import TermKind
from pricing.sales.history import SalesHistory
from pricing.sales.options import check_choice
from pricing.sales.summary import build_import_attrs
from solvers.arrays import FloatArray

FITTED_CURVES = [CURVES[code] for code in (CONSTANT_ELASTICITY, EXPONENTIAL, LINEAR)]

PassCall = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function of a `PartitionFit`, and its other arguments."""


class SeriesParameters(NamedTuple):
    """The main parameters of each series, as docs/demand-model.md defines them.

    `slope` is the causal elasticity of the attraction at the mean regular price, and `noise` the
    squared coefficient of variation of units beyond counting noise.
    """

    slope: FloatArray
    slope_std: FloatArray
    promo_slope: FloatArray
    dip: FloatArray
    nesting: FloatArray
    level_step_variance: FloatArray
    noise: FloatArray


class DemandFit(NamedTuple):
    """The fitted demand of a history, or of one partition of it."""

    history: SalesHistory
    options: FitOptions
    model: SharedModel
    design: Design
    posterior: SeriesPosterior
    elasticities: Elasticities
    curve_reason: str
    backtest: Backtest | None = None

    @property
    def curve(self) -> int:
        """The code of the demand curve."""
        return self.model.parameters.curve

    @property
    def parameters(self) -> SeriesParameters:
        """The main parameters of each series."""
        model, posterior, nest_index = self.model, self.posterior, self.design.nest_index
        slope, variance = compute_slopes(model, posterior, np.zeros(len(nest_index)))
        has_promotions = model.specification.find_columns(TermKind.PROMO_SLOPE)
        promo_slope, dip, nesting = (
            get_coefficients(model, posterior, kind)
            for kind in (TermKind.PROMO_SLOPE, TermKind.DIP, TermKind.NESTING)
        )
        # A product that changed group in some stores may differ from the rest of its nest.
        sizes = np.bincount(nest_index)
        nest_means = np.bincount(nest_index, nesting) / sizes * (sizes > 1)
        return SeriesParameters(
            slope=slope,
            slope_std=np.sqrt(variance),
            promo_slope=promo_slope if has_promotions else slope,
            dip=dip,
            nesting=np.maximum(nest_means[nest_index], 0),
            level_step_variance=posterior.step_variance,
            noise=posterior.dispersion.quadratic,
        )

    def build_table(self) -> pd.DataFrame:
        """Return one row for each series. `attrs` holds what concerns them all."""
        catalogue, sales = self.history.catalogue, self.history.sales
        elasticities = self.elasticities
        table = pd.DataFrame(
            {
                "product": catalogue.product,
                "store": catalogue.store,
                "rows": sales.series.count_rows(),
                "elasticity": elasticities.estimate,
                "elasticity_low": elasticities.low,
                "elasticity_high": elasticities.high,
                "evidence": elasticities.describe_evidence(),
                "own_weight": elasticities.own_weight,
                "test_weight": elasticities.test_weight,
                "promo_elasticity": elasticities.promotional,
                "mean_price": self.design.mean_price,
                "mean_units": sales.series.mean(sales.units),
                "sold_out_rows": sales.series.sum(sales.sold_out).astype(np.int64),
                **self._build_effect_columns(),
            }
        )
        table.attrs = self.build_attrs()
        return table

    def build_attrs(self) -> dict[str, Any]:
        """Return what was read and chosen, as plain data."""
        attrs, calendar = build_import_attrs(self.history), self.history.calendar
        first_stage = self.model.specification.first_stage
        return {
            "demand": CURVES[self.curve],
            **attrs,
            "notes": [*attrs["notes"], *self.model.specification.notes],
            "tests_since": first_stage and calendar.format_period(first_stage.first_period),
            "backtest": self.backtest and self.backtest._asdict(),
        }

    def _build_effect_columns(self) -> dict[str, FloatArray]:
        specification, means = self.model.specification, self.posterior.coefficients.mean
        columns = {}
        for term, values in zip(specification.terms, means.T, strict=True):
            if term.kind is TermKind.NESTING:
                columns["nesting"] = self.parameters.nesting
            elif term.kind is TermKind.COMPETITOR:
                columns["competitor_elasticity"] = values
            elif term.name and term not in specification.calendar_columns:
                columns[f"effect_of_{term.name}"] = values / term.scale
        return columns


def fit_history(
    history: SalesHistory, options: FitOptions, *, tested: bool, for_revenue: bool = False
) -> DemandFit:
    """Fit a history as one partition, with a backtest if `tested`."""
    (fit,) = fit_partitions([history], options, for_revenue=for_revenue)
    return fit._replace(backtest=run_backtest(history, fit.model, options.seed)) if tested else fit


def fit_partitions(
    histories: Sequence[SalesHistory],
    options: FitOptions,
    *,
    for_revenue: bool = False,
    recorded_calls: list[PassCall] | None = None,
) -> list[DemandFit]:
    """Fit partitions of one history in this process. The result does not depend on the split.

    Args:
        histories: Each has whole groups and whole products, and all have the same calendar and
            covariates.
        options: How to fit.
        for_revenue: Whether prices will maximise revenue, which affects the default curve.
        recorded_calls: A list that receives every pass after the choice of terms.

    Raises:
        ValueError: An option is invalid, or there are too many covariates.
    """
    check_choice("demand", options.demand, FITTED_CURVES)
    check_integer("seed", options.seed)
    partitions = [PartitionFit(history, options.seed) for history in histories]
    run_local_pass = build_local_runner(partitions)

    def run_pass(method: Callable[..., Any], *arguments: Any) -> Sequence[Any]:
        if recorded_calls is not None:
            recorded_calls.append((method, arguments))
        return run_local_pass(method, *arguments)

    specification = specify_shared_model(run_local_pass, histories[0], options)
    model = estimate_shared_model(run_pass, specification, options.demand, for_revenue)
    return list(run_pass(finish_fit, model, options, for_revenue))


def finish_fit(
    partition: PartitionFit, model: SharedModel, options: FitOptions, for_revenue: bool
) -> DemandFit:
    """Run the last pass over a partition."""
    history, design, posterior = (
        partition.history,
        partition.design,
        partition.finish(model.parameters),
    )
    reason = "which fits the sales clearly best"
    if options.demand:
        reason = "as requested"
    elif model.parameters.curve == (EXPONENTIAL if for_revenue else CONSTANT_ELASTICITY):
        reason = "by default, since no other fits the sales clearly better"
    elasticities = compute_elasticities(history, model, design, posterior)
    return DemandFit(history, options, model, design, posterior, elasticities, reason)
