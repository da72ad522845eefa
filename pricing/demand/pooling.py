"""Empirical Bayes priors from a Gaussian mixture, fitted by expectation-maximisation.

True values come from one normal cluster or two, plus a wide outlier component. So an imprecise
estimate shrinks towards its cluster, and a precise outlier does not.
"""

from typing import NamedTuple

import numpy as np

from solvers.arrays import FloatArray

OUTLIER_WEIGHT = 0.02
MIN_ESTIMATES_FOR_TWO_CLUSTERS = 20
# Each estimate is scored by a leave-one-out fit, so a second cluster needs only a small penalty.
MIN_LOG_LIKELIHOOD_GAIN = 3.0
# That the stated variances are right counts for as much as this many estimates.
SCALE_PRIOR_COUNT = 30.0
MAX_VARIANCE = 1e12
# Candidate and typical standard deviations within a cluster, as multiples of `prior_std`.
RELATIVE_STDS = np.geomspace(0.005, 2.0, 24)
TYPICAL_RELATIVE_STD = 0.25


class NormalPrior(NamedTuple):
    """A normal prior for each series."""

    mean: FloatArray
    variance: FloatArray


class _Mixture(NamedTuple):
    """Component weights, and leave-one-out means and variances of shape (components, series)."""

    weights: FloatArray
    means: FloatArray
    variances: FloatArray

    def compute_responsibilities(
        self, estimates: FloatArray, variances: FloatArray
    ) -> tuple[FloatArray, float]:
        """Return each component's probability for each series, and the total log likelihood."""
        totals = self.variances + variances
        log_densities = -(np.log(totals) + (estimates - self.means) ** 2 / totals) / 2
        log_joint = np.log(self.weights)[:, None] + log_densities
        log_marginal = np.logaddexp.reduce(log_joint, axis=0)
        return np.exp(log_joint - log_marginal), float(log_marginal.sum())


def compute_pooled_priors(
    estimates: FloatArray, variances: FloatArray, prior_mean: float, prior_std: float
) -> NormalPrior:
    """Return the normal priors that, with each own estimate, give its pooled mean and variance.

    Args:
        estimates: From each series' data alone, with shape (series,).
        variances: Their sampling variances: infinite for a series with no evidence.
        prior_mean: The mean of the true values before any data.
        prior_std: Their standard deviation before any data.
    """
    estimates = np.where(variances < MAX_VARIANCE, estimates, prior_mean)
    variances = np.clip(variances, 1e-12 * prior_std**2, MAX_VARIANCE)
    mixture = _fit_mixture(estimates, variances, prior_mean, prior_std, cluster_count=1)
    if (variances < prior_std**2).sum() >= MIN_ESTIMATES_FOR_TWO_CLUSTERS:
        split = _fit_mixture(estimates, variances, prior_mean, prior_std, cluster_count=2)
        gain = split.compute_responsibilities(estimates, variances)[1]
        gain -= mixture.compute_responsibilities(estimates, variances)[1]
        mixture = split if gain > MIN_LOG_LIKELIHOOD_GAIN else mixture
    return _match_moments(mixture, estimates, variances)


def _fit_mixture(
    estimates: FloatArray,
    variances: FloatArray,
    prior_mean: float,
    prior_std: float,
    cluster_count: int,
) -> _Mixture:
    """Run expectation-maximisation, starting from quantiles of the weighted estimates."""
    order = np.argsort(estimates, kind="stable")
    precisions = 1 / (variances[order] + prior_std**2)
    labels = np.empty(len(order), dtype=np.int64)
    quantiles = cluster_count * np.cumsum(precisions) / precisions.sum()
    labels[order] = np.minimum(quantiles, cluster_count - 1)
    responsibilities = (labels == np.arange(cluster_count)[:, None]).astype(float)
    precisions = 1 / (variances + (prior_std * RELATIVE_STDS[:, None]) ** 2)
    log_precisions, offsets = np.log(precisions), estimates - prior_mean
    for _ in range(3 if cluster_count == 1 else 12):
        clusters = [
            _fit_cluster(offsets, variances, row, prior_std, precisions, log_precisions)
            for row in responsibilities
        ]
        sizes = responsibilities.sum(axis=1) + 1
        weights = sizes / sizes.sum()
        means = prior_mean + np.array([cluster.mean for cluster in clusters])
        cluster_variances = np.array([cluster.variance for cluster in clusters])
        mixture = _Mixture(
            np.append(weights * (1 - OUTLIER_WEIGHT), OUTLIER_WEIGHT),
            np.vstack([means, weights @ means]),
            np.vstack([cluster_variances, weights @ cluster_variances + prior_std**2]),
        )
        responsibilities = mixture.compute_responsibilities(estimates, variances)[0][:-1]
    return mixture


def _fit_cluster(
    offsets: FloatArray,
    variances: FloatArray,
    responsibilities: FloatArray,
    prior_std: float,
    precisions: FloatArray,
    log_precisions: FloatArray,
) -> NormalPrior:
    """Return one cluster's predictive distribution for each series, leaving that series out.

    `precisions` has shape (RELATIVE_STDS, series): that of each offset from the cluster's mean.
    """
    mean_precision = precisions @ responsibilities + prior_std**-2
    weighted_sum = precisions @ (responsibilities * offsets)
    variance = prior_std**2 * _estimate_relative_variance(
        log_determinants=np.log(mean_precision) - log_precisions @ responsibilities,
        squares=precisions @ (responsibilities * offsets**2) - weighted_sum**2 / mean_precision,
        count=responsibilities[variances < MAX_VARIANCE].sum(),
    )
    own_precision = responsibilities / (variances + variance)
    peer_precision = own_precision.sum() - own_precision + prior_std**-2
    peer_sum = own_precision @ offsets - own_precision * offsets
    return NormalPrior(peer_sum / peer_precision, variance + 1 / peer_precision)


def _estimate_relative_variance(
    log_determinants: FloatArray, squares: FloatArray, count: float
) -> float:
    """Return the posterior mean of a cluster's variance, relative to `prior_std ** 2`.

    Each candidate has the log likelihood -(log_determinants + squares) / 2. Overstated sampling
    variances would explain all the scatter, so each may shrink them by the best-fitting factor.
    """
    count, squares = count + SCALE_PRIOR_COUNT, squares + SCALE_PRIOR_COUNT
    factors = np.minimum(squares / count, 1)
    candidates = factors * RELATIVE_STDS**2
    # The prior vanishes at 0: series always differ, although imprecise estimates cannot show it.
    log_prior = np.log(candidates) - 1.5 * np.log1p(candidates / TYPICAL_RELATIVE_STD**2)
    log_posterior = log_prior - (log_determinants + count * np.log(factors) + squares / factors) / 2
    weights = np.exp(log_posterior - log_posterior.max())
    mean = np.average(candidates, weights=weights)
    # Underestimating the variance costs more than overestimating it, so uncertainty raises it.
    relative_variance = np.average((candidates / mean - 1) ** 2, weights=weights)
    return float(mean * (1 + min(relative_variance, 0.5)))


def _match_moments(mixture: _Mixture, estimates: FloatArray, variances: FloatArray) -> NormalPrior:
    """Return the normal prior whose posterior has the moments of the mixture's posterior."""
    responsibilities, _ = mixture.compute_responsibilities(estimates, variances)
    gains = mixture.variances / (mixture.variances + variances)
    means = mixture.means + gains * (estimates - mixture.means)
    mean = (responsibilities * means).sum(axis=0)
    variance = (responsibilities * (gains * variances + (means - mean) ** 2)).sum(axis=0)
    # Between two clusters the posterior can be wider than the data, which no normal prior gives.
    precision = np.maximum(1 / variance - 1 / variances, 0.25 / mixture.variances[-1])
    return NormalPrior(mean + (mean - estimates) / (variances * precision), 1 / precision)
