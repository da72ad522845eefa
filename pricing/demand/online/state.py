"""The state of an online demand model, in arrays that kernels update in place.

A design row is (1, covariates, interactions, price feature, working response). The layouts of
`moments` and `factor` are described in `pricing.numerics.ldl`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from solvers.arrays import FloatArray, create_record_dtype
from solvers.jit import jit_when_called

# The smoothing factor of each candidate reference price. 0 gives the previous price.
REFERENCE_SMOOTHING = (0.0, 0.75)
# The auxiliary regressors are the gap from each reference price, and then the observation's index.
TREND_INDEX = len(REFERENCE_SMOOTHING)
AUXILIARY_COUNT = TREND_INDEX + 1
_PER_REFERENCE, _PER_AUXILIARY = f"({TREND_INDEX},)f8", f"({AUXILIARY_COUNT},)f8"

MODEL_STATE = create_record_dtype(
    [
        ("curve", "i8"),
        ("cost", "f8"),
        ("prior_cost", "f8"),  # the cost at which anchor_price is optimal
        ("low_price", "f8"),  # of the range; 0 if unknown
        ("price_span", "f8"),  # high - low
        ("half_life", "f8"),
        ("detects_changes", "i8"),
        ("is_ordinary_least_squares", "i8"),  # no slope prior, censoring or outlier weights
        ("is_flexible", "i8"),  # models nonlinear covariate effects and a choke price
        ("slope_prior_relative_std", "f8"),  # as a fraction of the prior mean
        ("anchor_price", "f8"),  # optimal under the prior mean; NaN stands for the mean price
        ("search_exposure", "f8"),  # this much exposure without a sale halves the margin
        # The pooled prior from other products. A variance of 0 means that there is none.
        ("prior_elasticity", "f8"),
        ("prior_elasticity_variance", "f8"),
        ("prior_relative_noise_variance", "f8"),  # as a fraction of noise_variance_scale
        ("prior_noise_count", "f8"),
        ("observation_count", "i8"),
        ("has_sales", "i8"),
        ("sale_count", "i8"),  # observations with nonzero units
        ("total_exposure", "f8"),
        ("has_nonbinary_units", "i8"),
        ("has_negative_units", "i8"),
        ("ignored_count", "i8"),  # observations rejected as price outliers
        ("consecutive_ignored_count", "i8"),
        ("reached_zero_demand", "i8"),
        ("buffer_count", "i8"),  # -1 once the buffered rows are no longer reweighted
        ("first_time", "f8"),
        ("latest_time", "f8"),
        ("effective_count", "f8"),  # observations, less those discounted or excluded
        ("total_weight", "f8"),
        ("latest_price", "f8"),
        ("min_price", "f8"),
        ("max_price", "f8"),
        ("pending_sum_of_squares", "f8"),
        # Set by each refit.
        ("observations_until_refit", "i8"),
        ("response_scale", "f8"),  # typical units for linear demand, and otherwise 1
        ("noise_variance", "f8"),  # of a row with weight 1
        ("noise_variance_scale", "f8"),
        ("log_determinant_ratio", "f8"),
        ("has_nonlinear_effects", "i8"),
        ("interaction_pivot", "f8"),  # the price feature at which interactions are 0
        ("interaction_prior_scale", "f8"),  # multiplies the prior variance of the interactions
        # Auxiliary regressors. A gap is the price feature minus that of a reference price.
        ("reference_features", _PER_REFERENCE),
        ("auxiliary_sums_of_squares", _PER_AUXILIARY),
        ("auxiliary_response_products", _PER_AUXILIARY),
        ("reference_index", "i8"),
        ("gap_effect", "f8"),
        ("trend", "f8"),  # of the linear predictor, per observation
        ("trend_log_bayes_factor", "f8"),
        # Level tracking, after a detected change.
        ("level_window", "f8"),  # in blocks; infinite until then
        ("log_growth", "f8"),  # of the level, since the slope was measured
        ("dormant_level", "f8"),  # demand below this has stopped; 0 until the level first moves
        ("scaling_exponent", "f8"),  # the coefficients are proportional to level ** this
        ("scaling_precision", "f8"),
        # Change detection, on blocks of observations.
        ("block_score", "f8"),
        ("block_information", "f8"),
        ("block_slope_score", "f8"),
        ("block_slope_information", "f8"),
        ("block_count", "f8"),  # since the latest change
        ("residual_ewma", "f8"),
        ("drift_log_ratio", "f8"),
        ("cusum_upper", "f8"),
        ("cusum_lower", "f8"),
        ("steeper_odds", "f8"),
        ("flatter_odds", "f8"),
        ("price_feature_ewma", "f8"),
        ("change_count", "i8"),
    ]
)

FEATURE_COLUMN = create_record_dtype(
    [
        ("prior_relative_std", "f8"),  # as a fraction of response_scale; 0 derives it from data
        ("prior_mean", "f8"),
        ("ridge_penalty", "f8"),
        ("feature_mean", "f8"),
        ("clip_radius", "f8"),  # predictions clip the covariate to this distance from its mean
        ("bin_center", "f8"),
        ("bins_per_unit", "f8"),  # 0 until the covariate has varied
        ("source_index", "i8"),  # for an interaction, the column of its covariate; otherwise 0
        ("source_center", "f8"),
        ("auxiliary_products", _PER_AUXILIARY),  # centered; for the intercept, their means
    ]
)

BIN_COUNT = 16
RESIDUAL_BIN = create_record_dtype(
    [
        (name, "f8")
        for name in ("effect", "residual_count", "residual_sum", "residual_sum_of_squares")
    ]
)

BUFFERED_OBSERVATION = create_record_dtype(
    [
        (name, "f8")
        for name in (
            "units",
            "exposure",
            "time",
            "weight",
            "effective_count",
            "merged_count",
            "gap",
            "predictor",
        )
    ]
    + [("sold_out", "i8")]
)


class OnlineDemandModel(NamedTuple):
    """One product's model, or several stacked along a first axis.

    Attributes:
        state: One `MODEL_STATE` record.
        columns: A `FEATURE_COLUMN` record for each feature.
        moments: The weighted moments of the design rows. Its last row, below the diagonal, is
            workspace for the slope's gradient.
        factor: The LDL factor of the moments and the prior.
        buffer_rows: The first design rows, which each refit reweights.
        buffer_observations: A `BUFFERED_OBSERVATION` record for each of those rows.
        residual_bins: `BIN_COUNT` records of `RESIDUAL_BIN` for each covariate, if `is_flexible`.
        work_row: Workspace for one design row.
    """

    state: Any
    columns: Any
    moments: FloatArray
    factor: FloatArray
    buffer_rows: FloatArray
    buffer_observations: Any
    residual_bins: Any
    work_row: FloatArray

    def copy(self) -> "OnlineDemandModel":
        """Return a deep copy."""
        return OnlineDemandModel(*(_stack_arrays([array])[0] for array in self))


def stack_models(models: Sequence[OnlineDemandModel]) -> OnlineDemandModel:
    """Copy `models`, which must have equal shapes, into arrays with a leading product axis."""
    return OnlineDemandModel(*(_stack_arrays(arrays) for arrays in zip(*models, strict=True)))


def _stack_arrays(arrays: Sequence[Any]) -> Any:
    """Return `np.stack(arrays)`, copied as bytes because NumPy copies records field by field."""
    content = bytearray().join(array.tobytes() for array in arrays)
    return np.frombuffer(content, arrays[0].dtype).reshape(len(arrays), *arrays[0].shape)


@jit_when_called
def get_model_view(models: OnlineDemandModel, index: int) -> OnlineDemandModel:
    """Return a view of the model at `index` in a stack of models."""
    return OnlineDemandModel(
        models.state[index],
        models.columns[index],
        models.moments[index],
        models.factor[index],
        models.buffer_rows[index],
        models.buffer_observations[index],
        models.residual_bins[index],
        models.work_row[index],
    )
