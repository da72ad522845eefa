"""The probability that a Beta arm is optimal, by quadrature with Richardson extrapolation."""

import numpy as np
from scipy.special import betainc, betaln, digamma, expit, log_expit, polygamma

from solvers.arrays import FloatArray

# Offsets from an arm's mean logit, in standard deviations. Sinh spacing covers skewed tails.
_STANDARD_OFFSETS = 2.5 * np.sinh(np.linspace(-2.6, 2.6, 49))
_MAX_POINTS = 400


def compute_probability_best(alpha: FloatArray, beta: FloatArray) -> FloatArray:
    """Return P(arm has the highest rate) for independent Beta(alpha, beta) arms, within 1e-4."""
    shapes, inverse, counts = np.unique(
        np.stack([alpha, beta]), axis=1, return_inverse=True, return_counts=True
    )
    log_cdfs = _compute_log_cdfs(shapes[0], shapes[1], _build_logit_grid(*shapes)) * counts[:, None]
    # Richardson extrapolation cancels the error term that is quadratic in the spacing.
    fine, coarse = _integrate_cells(log_cdfs), _integrate_cells(log_cdfs[:, ::2])
    probabilities = np.maximum(4 * fine - coarse, 0)
    result: FloatArray = (probabilities / probabilities.sum() / counts)[inverse.ravel()]
    return result


def compute_probability_near_best(
    alpha: FloatArray, beta: FloatArray, arm: int, tolerance: float
) -> float:
    """Return the probability that no rate exceeds (1 + `tolerance`) times the rate of `arm`."""
    logits = _build_logit_grid(alpha, beta)
    arm_cdf = np.exp(_compute_log_cdfs(alpha[[arm]], beta[[arm]], logits)[0])
    others = np.arange(len(alpha)) != arm
    limits = np.minimum(expit(logits) * (1 + tolerance), 1)
    others_cdf = betainc(alpha[others, None], beta[others, None], limits).prod(axis=0)
    fine, coarse = np.trapezoid(others_cdf, arm_cdf), np.trapezoid(others_cdf[::2], arm_cdf[::2])
    return float(4 * fine - coarse) / 3


def _build_logit_grid(alpha: FloatArray, beta: FloatArray) -> FloatArray:
    """Return an odd number of logits, each odd-indexed one midway between its neighbours."""
    means, stds = digamma(alpha) - digamma(beta), np.sqrt(polygamma(1, [alpha, beta]).sum(0))
    points = means[:, None] + stds[:, None] * _STANDARD_OFFSETS
    points = np.unique(points[points >= points[:, 0].max()])
    nodes = points[np.linspace(0, len(points) - 1, min(len(points), _MAX_POINTS)).astype(int)]
    logits: FloatArray = np.interp(np.arange(2 * len(nodes) - 1) / 2, np.arange(len(nodes)), nodes)
    return logits


def _compute_log_cdfs(alpha: FloatArray, beta: FloatArray, logits: FloatArray) -> FloatArray:
    """Return log CDFs as (arm, logit). Each tail is computed directly, to avoid cancellation."""
    is_lower = logits < 0
    tail_alpha = np.where(is_lower, alpha[:, None], beta[:, None])
    tail_beta = np.where(is_lower, beta[:, None], alpha[:, None])
    tails = betainc(tail_alpha, tail_beta, expit(-np.abs(logits)))
    if (underflows := np.abs(logits) > 600).any():
        log_normalizer = np.log(tail_alpha) + betaln(tail_alpha, tail_beta)
        leading_term = tail_alpha * log_expit(-np.abs(logits)) - log_normalizer
        tails[:, underflows] = np.exp(leading_term[:, underflows])
    log_cdfs: FloatArray = np.log(np.maximum(np.where(is_lower, tails, 1 - tails), 1e-300))
    return log_cdfs


def _integrate_cells(log_cdfs: FloatArray) -> FloatArray:
    """Split each cell's probability of holding the maximum in proportion to log CDF increments."""
    increments = np.maximum(np.diff(log_cdfs), 0)
    cell_masses = np.diff(np.exp(log_cdfs.sum(axis=0)))
    probabilities: FloatArray = (
        increments / np.maximum(increments.sum(axis=0), 1e-300) @ cell_masses
    )
    return probabilities
