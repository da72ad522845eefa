"""The saved state of one online demand model, and its conversion from and to the model's arrays.

The field names of these classes are the saved format. Each is read from the record field of the
same name; to rename a record field, map it in `_export_records` and `_restore_records`.
A new field needs a default for states saved without it. None keeps a new model's value.

Features are ordered as intercept, covariates, interactions, transformed price.
"""

from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import NonNegativeInt

from pricing.common.state_schema import StateModel, assign_array
from pricing.demand.online import OnlineDemandModel


class ModelScalars(StateModel):
    """Hyperparameters, counters and scalar estimates."""

    cost: float
    price_span: float
    half_life: float
    detects_changes: bool
    is_ordinary_least_squares: bool
    is_flexible: bool
    slope_prior_relative_std: float
    anchor_price: float
    prior_elasticity: float
    prior_elasticity_variance: float
    prior_relative_noise_variance: float
    prior_noise_count: float
    observation_count: NonNegativeInt
    has_sales: bool
    reached_zero_demand: bool
    first_time: float
    latest_time: float
    effective_count: float
    total_weight: float
    latest_price: float
    min_price: float
    max_price: float
    pending_sum_of_squares: float
    observations_until_refit: int
    response_scale: float
    noise_variance: float
    noise_variance_scale: float
    log_determinant_ratio: float
    cusum_upper: float
    cusum_lower: float
    price_feature_ewma: float
    change_count: NonNegativeInt
    has_nonlinear_effects: bool
    prior_cost: float
    sale_count: NonNegativeInt
    total_exposure: float
    has_nonbinary_units: bool
    reference_features: list[float]
    low_price: float | None = None
    search_exposure: float | None = None
    has_negative_units: bool = False
    interaction_pivot: float | None = None
    interaction_prior_scale: float | None = None
    gap_effect: float | None = None
    trend: float | None = None
    trend_log_bayes_factor: float | None = None
    level_window: float | None = None
    log_growth: float | None = None
    dormant_level: float | None = None
    scaling_exponent: float | None = None
    scaling_precision: float | None = None
    block_score: float | None = None
    block_information: float | None = None
    block_slope_score: float | None = None
    block_slope_information: float | None = None
    block_count: float | None = None
    residual_ewma: float | None = None
    drift_log_ratio: float | None = None
    steeper_odds: float | None = None
    flatter_odds: float | None = None
    ignored_count: NonNegativeInt = 0
    consecutive_ignored_count: NonNegativeInt = 0
    reference_index: Literal[0, 1] = 0
    auxiliary_sums_of_squares: list[float] | None = None
    auxiliary_response_products: list[float] | None = None


class FeatureTable(StateModel):
    """The prior and the scaling of each feature. Every list has one entry per feature."""

    prior_relative_std: list[float]
    prior_mean: list[float]
    ridge_penalty: list[float]
    feature_mean: list[float]
    clip_radius: list[float]
    bin_center: list[float]
    bins_per_unit: list[float]
    source_center: list[float] | None = None
    auxiliary_products: list[list[float]] | None = None


class ResidualBinTable(StateModel):
    """One covariate's piecewise-linear effect and residual sums, with one entry per bin."""

    effect: list[float]
    residual_count: list[float]
    residual_sum: list[float]
    residual_sum_of_squares: list[float]


class BufferedObservationTable(StateModel):
    """The first observations, which each refit reweights. One entry per observation."""

    units: list[float]
    exposure: list[float]
    sold_out: list[bool]
    time: list[float]
    weight: list[float]
    effective_count: list[float]
    predictor: list[float]
    merged_count: list[float] | None = None
    gap: list[float] | None = None


class ObservationBuffer(StateModel):
    """`design_rows` holds the features and then the working response of each observation."""

    design_rows: list[list[float]]
    observations: BufferedObservationTable


class SufficientStatistics(StateModel):
    """Weighted moments of the features after the intercept, followed by the response."""

    intercept_weight: float
    means: list[float]
    scatter: list[float]
    """The upper triangle of the centered sums of products, row by row."""


class PosteriorFactor(StateModel):
    """R'DR factorization of the penalized Gram matrix of the features and the response."""

    diagonal: list[float]
    upper: list[float]
    """The strict upper triangle of R, row by row."""


class OnlineModelState(StateModel):
    """Everything that an online demand model has learned."""

    scalars: ModelScalars
    features: FeatureTable
    statistics: SufficientStatistics
    factor: PosteriorFactor
    residual_bins: list[ResidualBinTable]
    buffer: ObservationBuffer | None
    """None once the first observations are no longer reweighted."""


Table = TypeVar("Table", bound=StateModel)


def export_model(model: OnlineDemandModel) -> OnlineModelState:
    """Return a copy of the state of `model`, which must not be a stack of models."""
    size, buffered_count = len(model.moments), int(model.state[0]["buffer_count"])
    buffer = ObservationBuffer(
        design_rows=model.buffer_rows[: max(buffered_count, 0)].tolist(),
        observations=_export_records(
            BufferedObservationTable, model.buffer_observations[: max(buffered_count, 0)]
        ),
    )
    return OnlineModelState(
        scalars=_export_records(ModelScalars, model.state.reshape(())),
        features=_export_records(FeatureTable, model.columns),
        statistics=SufficientStatistics(
            intercept_weight=model.moments[0, 0],
            means=model.moments[0, 1:].tolist(),
            scatter=model.moments[1:, 1:][np.triu_indices(size - 1)].tolist(),
        ),
        factor=PosteriorFactor(
            diagonal=model.factor.diagonal().tolist(),
            upper=model.factor[np.triu_indices(size, 1)].tolist(),
        ),
        residual_bins=[_export_records(ResidualBinTable, bins) for bins in model.residual_bins],
        buffer=buffer if buffered_count >= 0 else None,
    )


def restore_model(model: OnlineDemandModel, saved: OnlineModelState) -> None:
    """Overwrite a newly created `model` with `saved`.

    Raises:
        ValueError: A list's length does not match the dimensions of `model`.
    """
    size = len(model.moments)
    _restore_records(model.state.reshape(()), saved.scalars)
    _restore_records(model.columns, saved.features)
    model.moments[0, 0] = saved.statistics.intercept_weight
    assign_array("means", model.moments, saved.statistics.means, np.s_[0, 1:])
    scatter = model.moments[1:, 1:]
    assign_array("scatter", scatter, saved.statistics.scatter, np.triu_indices(size - 1))
    assign_array("diagonal", model.factor, saved.factor.diagonal, np.diag_indices(size))
    assign_array("upper", model.factor, saved.factor.upper, np.triu_indices(size, 1))
    for bins, saved_bins in zip(model.residual_bins, saved.residual_bins, strict=True):
        _restore_records(bins, saved_bins)
    model.state["buffer_count"] = -1 if saved.buffer is None else len(saved.buffer.design_rows)
    if saved.buffer is not None and (count := len(saved.buffer.design_rows)):
        assign_array("design_rows", model.buffer_rows[:count], saved.buffer.design_rows)
        _restore_records(model.buffer_observations[:count], saved.buffer.observations)


def _export_records(table: type[Table], records: Any) -> Table:
    return table(**{name: records[name].tolist() for name in table.model_fields})


def _restore_records(records: Any, table: StateModel) -> None:
    for name, values in table:
        if values is not None:
            assign_array(name, records[name], values)
