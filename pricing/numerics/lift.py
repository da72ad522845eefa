"""The lift of a treated arm over a control arm in a cluster-randomized experiment.

Each arm is summarized by a ratio estimator, sum(outcome) / sum(exposure). With the outcome of an
earlier period as exposure, the ratio of the two is a multiplicative difference in differences. The
interval uses the delta method on the log scale, a bias-corrected cluster-robust variance (CR2), and
Welch-Satterthwaite degrees of freedom. An arm with few clusters borrows variance from the other.
"""

from typing import NamedTuple

import numpy as np

from solvers.arrays import BoolArray, FloatArray

# An arm's variance is pooled with the other's until it has this many degrees of freedom.
TARGET_DEGREES = 10.0


class Lift(NamedTuple):
    """A relative lift and its confidence interval, as shares: 0.02 is 2% more than the control."""

    estimate: float
    low: float
    high: float


class _ArmSummary(NamedTuple):
    """An arm's ratio, whose log has variance `dispersion * concentration`."""

    ratio: float
    dispersion: float
    concentration: float
    degrees_of_freedom: float


def estimate_lift(
    outcome: FloatArray,
    exposure: FloatArray,
    is_control: BoolArray,
    confidence: float = 0.95,
    *,
    on_treated: bool = False,
) -> Lift:
    """Return the lift in outcome per unit of exposure, of the treated clusters over the controls.

    Args:
        outcome: Each cluster's total, such as its profit. Shape (cluster_count,).
        exposure: Each cluster's size, unaffected by the treatment: its number of visitors, or
            its outcome before the experiment.
        is_control: Whether each cluster is in the control arm.
        confidence: The coverage of the interval.
        on_treated: Whether the estimand is the lift of these treated clusters, and not of the
            population that they were drawn from. Variation in the effect then adds no error, so
            the controls' variance serves for both arms.

    Returns:
        NaN throughout unless both arms have a positive total outcome and exposure. The interval
        is (-1, inf) if no arm has two clusters.
    """
    from scipy.special import stdtrit

    masks = ~is_control, is_control
    if not all(outcome[mask].sum() > 0 and exposure[mask].sum() > 0 for mask in masks):
        return Lift(np.nan, np.nan, np.nan)
    treated, control = (_summarize_arm(outcome[mask], exposure[mask]) for mask in masks)
    ratio = treated.ratio / control.ratio
    if treated.degrees_of_freedom + control.degrees_of_freedom == 0:
        return Lift(ratio - 1, -1.0, np.inf)
    variance, degrees = _combine_variances(treated, control, on_treated)
    half_width = min(stdtrit(degrees, (1 + confidence) / 2) * np.sqrt(variance), 700.0)
    return Lift(*(float(ratio * np.exp(side * half_width) - 1) for side in (0, -1, 1)))


def _summarize_arm(outcome: FloatArray, exposure: FloatArray) -> _ArmSummary:
    ratio = float(outcome.sum() / exposure.sum())
    share = exposure / exposure.sum()
    concentration = float(share @ share)
    if np.count_nonzero(share) < 2:
        return _ArmSummary(ratio, 0.0, concentration, 0.0)
    residual = outcome / outcome.sum() - share
    # The expected squared residual is smaller by this factor, since the ratio is estimated.
    shrinkage = np.maximum(1 - 2 * share + concentration, 1e-12)
    dispersion = float(np.sum(residual**2 / shrinkage)) / concentration
    effective_count = concentration**2 / float(np.sum(share**4))
    return _ArmSummary(ratio, dispersion, concentration, max(effective_count - 1, 1.0))


def _combine_variances(
    treated: _ArmSummary, control: _ArmSummary, on_treated: bool
) -> tuple[float, float]:
    """Return the variance of the log lift, and its Welch-Satterthwaite degrees of freedom."""
    arms = treated, control
    degrees = np.array([arm.degrees_of_freedom for arm in arms])
    borrowed = np.clip(TARGET_DEGREES - degrees, 0, degrees[::-1])
    # Row i holds the weights of the two arms' dispersions in that of arm i.
    mixture = np.array([[degrees[0], borrowed[0]], [borrowed[1], degrees[1]]])
    mixture /= mixture.sum(axis=1, keepdims=True)
    weights = np.array([arm.concentration for arm in arms]) @ mixture[[int(on_treated), 1]]
    terms = weights * np.array([arm.dispersion for arm in arms])
    variance = float(terms.sum())
    if variance == 0:
        return 0.0, float(degrees.sum())
    return variance, variance**2 / float(np.sum(terms**2 / np.maximum(degrees, 1)))
