"""Creating an online demand model, and changing its price range or its covariates."""

import math
from collections.abc import Sequence

import numpy as np

from pricing.common.validation import check_positive
from pricing.demand.curves import (
    LINEAR,
    LOGIT,
    NEGATIVE_BINOMIAL_SIZE,
    transform_price,
)
from pricing.demand.online.forgetting import SCALING_PRIOR_STD
from pricing.demand.online.prior import EFFECT_PRIOR_RELATIVE_STD, SLOPE_PRIOR_RELATIVE_STD
from pricing.demand.online.refit import refit_model
from pricing.demand.online.search import FAST_SEARCH_EXPOSURE
from pricing.demand.online.state import (
    BIN_COUNT,
    BUFFERED_OBSERVATION,
    FEATURE_COLUMN,
    MODEL_STATE,
    RESIDUAL_BIN,
    OnlineDemandModel,
    get_model_view,
)
from solvers.arrays import FloatArray
from solvers.jit import jit_kernel, jit_when_called

BUFFER_SIZE = 64
PRIOR_COEFFICIENT_OF_VARIATION = 0.15
# A category's effect has the prior of a balanced 0/1 covariate, however rare the category is.
INDICATOR_PRIOR_RELATIVE_STD = 2 * EFFECT_PRIOR_RELATIVE_STD


def create_demand_model(
    curve: int,
    covariate_count: int,
    start_price: float,
    price_span: float,
    cost: float = 0.0,
    half_life: float | None = None,
    effect_prior_relative_stds: Sequence[float] | FloatArray | float = 0.0,
    buffer_size: int = BUFFER_SIZE,
    slope_prior_relative_std: float = SLOPE_PRIOR_RELATIVE_STD,
    is_ordinary_least_squares: bool = False,
    is_flexible: bool = False,
    search_exposure: float = FAST_SEARCH_EXPOSURE,
    interactions: Sequence[int] = (),
) -> OnlineDemandModel:
    """Return a model under whose prior mean `start_price` is optimal.

    A `half_life` of None forgets only after a detected change, and infinity never forgets.
    `interactions` holds the indices of the covariates that also change the slope. The other
    arguments set the fields of `MODEL_STATE` and `FEATURE_COLUMN` that they name.
    """
    if half_life is not None and half_life != math.inf:
        half_life = check_positive("half_life", half_life)
    size = covariate_count + len(interactions) + 3
    model = OnlineDemandModel(
        np.zeros(1, MODEL_STATE),
        np.zeros(size - 1, FEATURE_COLUMN),
        np.zeros((size, size)),
        np.zeros((size, size)),
        np.zeros((buffer_size, size)),
        np.zeros(buffer_size, BUFFERED_OBSERVATION),
        np.zeros((covariate_count if is_flexible else 0, BIN_COUNT), RESIDUAL_BIN),
        np.zeros(size),
    )
    prior_noise_variances = {LINEAR: PRIOR_COEFFICIENT_OF_VARIATION**2, LOGIT: 1.0}
    initial_values = {
        "curve": curve,
        "half_life": math.inf if half_life is None else half_life,
        "detects_changes": half_life != math.inf,
        "is_ordinary_least_squares": is_ordinary_least_squares,
        "is_flexible": is_flexible,
        "slope_prior_relative_std": slope_prior_relative_std,
        "anchor_price": math.nan,
        "search_exposure": search_exposure,
        "prior_elasticity_variance": 1e12 if is_ordinary_least_squares else 0.0,
        "prior_relative_noise_variance": prior_noise_variances.get(
            curve, 1 / NEGATIVE_BINOMIAL_SIZE
        ),
        "prior_noise_count": 2.0,
        "latest_price": math.nan,
        "effective_count": 1.0,
        "total_weight": 1.0,
        "level_window": math.inf,
        "interaction_prior_scale": 1.0,
        "scaling_exponent": 1.0,
        "scaling_precision": SCALING_PRIOR_STD**-2,
    }
    for name, value in initial_values.items():
        model.state[name] = value
    model.columns["prior_relative_std"][1 : covariate_count + 1] = effect_prior_relative_stds
    model.columns["source_index"][covariate_count + 1 : -1] = np.add(interactions, 1)
    initialize_model(model, float(start_price), float(price_span), float(cost))
    return model


@jit_when_called
def initialize_model(
    model: OnlineDemandModel, start_price: float, price_span: float, cost: float
) -> None:
    """Set the prices of a model that has no observations, and fit its prior."""
    state = model.state[0]
    state.cost = state.prior_cost = cost
    state.price_span, state.min_price, state.max_price = price_span, start_price, start_price
    # A pseudo-observation at `start_price`, which the first observation replaces.
    model.moments[0, 0], model.moments[0, -1] = 1.0, 1.0 if state.curve == LINEAR else 0.0
    model.moments[0, -2] = state.interaction_pivot = transform_price(state.curve, start_price)
    refit_model(model)


@jit_when_called
def set_model_range(model: OnlineDemandModel, price_span: float, cost: float) -> None:
    """Change the width of the price range and the unit cost. The posterior is unchanged."""
    state = model.state[0]
    state.price_span, state.cost = price_span, cost


def insert_covariates(
    model: OnlineDemandModel, index: int, is_interacted: Sequence[bool]
) -> OnlineDemandModel:
    """Return a refitted copy of a model, or of a stack, with new 0/1 covariates before `index`.

    There is one for each entry of `is_interacted`, which says whether it also changes the slope.
    They were 0 in all past observations.
    """
    count, price_index = len(is_interacted), model.columns.shape[-1] - 1
    sources = index + 1 + np.flatnonzero(is_interacted)
    positions = [index + 1] * count + [price_index] * len(sources)
    columns = np.insert(model.columns, positions, np.zeros((), FEATURE_COLUMN), axis=-1)
    columns["source_index"] += count * (columns["source_index"] > index)
    columns["source_index"][..., price_index + count : -1] = sources
    columns["prior_relative_std"][..., index + 1 : index + 1 + count] = INDICATOR_PRIOR_RELATIVE_STD
    bins = model.residual_bins.copy()
    if bins.shape[-2] > 0:
        bins = np.insert(bins, [index] * count, np.zeros((), RESIDUAL_BIN), axis=-2)
    moments = np.insert(np.insert(model.moments, positions, 0, axis=-1), positions, 0, axis=-2)
    arrays = (
        model.state.copy(),
        columns,
        moments,
        np.zeros_like(moments),
        np.insert(model.buffer_rows, positions, 0, axis=-1),
        model.buffer_observations.copy(),
        bins,
        np.insert(model.work_row, positions, 0, axis=-1),
    )
    result = OnlineDemandModel._make(map(np.ascontiguousarray, arrays))
    (refit_model if moments.ndim == 2 else _refit_stacked_models)(result)
    return result


@jit_kernel
def _refit_stacked_models(models: OnlineDemandModel) -> None:
    for index in range(len(models.state)):
        refit_model(get_model_view(models, index))
