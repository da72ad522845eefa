"""Off-policy evaluation from logged bandit feedback, with cluster-robust normal intervals.

The estimators are self-normalized inverse propensity scoring (Swaminathan and Joachims, 2015) and
the doubly robust estimator (Dudik, Langford and Li, 2011). An importance weight is the target
policy's probability of the logged action, divided by the logged propensity.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from solvers.arrays import FloatArray, IntArray

MIN_EFFECTIVE_SAMPLE_SIZE = 100
MIN_EFFECTIVE_REWARD_COUNT = 10
# Under full support the mean weight is 1. A shortfall of this many standard errors rejects that.
MAX_WEIGHT_Z_SCORE = 3.5


class PolicyValue(NamedTuple):
    """A policy's mean reward per decision, and its confidence interval."""

    value: float
    low: float
    high: float


def sum_by_cluster(values: FloatArray, clusters: IntArray) -> FloatArray:
    """Return the total of `values` in each cluster."""
    return np.asarray(np.bincount(clusters, values), np.float64)


def compute_effective_sample_size(weights: FloatArray) -> float:
    """Return Kish's effective sample size, which is 0 if all `weights` are 0."""
    return float(np.abs(weights).sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def check_overlap(weights: FloatArray, rewards: FloatArray, clusters: IntArray) -> None:
    """Raise a ValueError unless the log supports an estimate with a valid normal interval."""
    size = compute_effective_sample_size(sum_by_cluster(weights, clusters))
    # As in a score test, the variance is scaled to what a mean weight of 1 would give.
    error = _compute_standard_error(weights - 1, clusters) / math.sqrt(weights.mean() or 1.0)
    reward_count = compute_effective_sample_size(sum_by_cluster(weights * rewards, clusters))
    if size < MIN_EFFECTIVE_SAMPLE_SIZE:
        cause = f"its effective sample size is {size:,.0f}, below {MIN_EFFECTIVE_SAMPLE_SIZE}"
    elif 1 - weights.mean() > MAX_WEIGHT_Z_SCORE * error:
        cause = f"its action was possible in only about {weights.mean():.0%} of the decisions"
    elif reward_count < MIN_EFFECTIVE_REWARD_COUNT:
        cause = (
            f"its effective number of nonzero rewards is {reward_count:,.0f}, "
            f"below {MIN_EFFECTIVE_REWARD_COUNT}"
        )
    else:
        return
    raise ValueError(f"The log does not support this policy: {cause}.")


def estimate_self_normalized(
    weights: FloatArray, rewards: FloatArray, clusters: IntArray, confidence: float
) -> PolicyValue:
    """Return the weighted mean of `rewards`, with a delta-method interval.

    Each array has one entry per decision. `clusters` numbers the independent units from 0.
    """
    value = float(weights @ rewards / weights.sum())
    influence = weights * (rewards - value) / weights.mean()
    return _build_interval(value, influence, clusters, confidence)


def estimate_doubly_robust(
    weights: FloatArray,
    residuals: FloatArray,
    predictions: FloatArray,
    clusters: IntArray,
    confidence: float,
) -> PolicyValue:
    """Return the mean of a reward model's predictions, corrected by its weighted residuals.

    Args:
        weights: The importance weight of each decision.
        residuals: The logged reward minus the model's prediction for the logged action.
        predictions: The model's prediction for the target action. The model must not have been
            fitted on the decision that it predicts.
        clusters: The independent unit of each decision, numbered from 0.
        confidence: The coverage of the interval.
    """
    scores = predictions + weights * residuals
    return _build_interval(float(scores.mean()), scores - scores.mean(), clusters, confidence)


def _compute_standard_error(influence: FloatArray, clusters: IntArray) -> float:
    sums = sum_by_cluster(influence, clusters)
    return math.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1)) / len(influence)


def _build_interval(
    value: float, influence: FloatArray, clusters: IntArray, confidence: float
) -> PolicyValue:
    quantile = NormalDist().inv_cdf((1 + confidence) / 2)
    half_width = quantile * _compute_standard_error(influence, clusters)
    return PolicyValue(value, value - half_width, value + half_width)
