"""Empirical Bayes priors, against the posterior under the true prior."""

import numpy as np
import pytest

from pricing.demand.pooling import compute_pooled_priors


def compute_posterior(estimates, variances):
    prior = compute_pooled_priors(estimates, variances, -1.5, 2.0)
    variance = 1 / (1 / prior.variance + 1 / variances)
    return variance * (prior.mean / prior.variance + estimates / variances), variance


def test_pooling_matches_the_posterior_under_the_true_prior():
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.05, 1.0, 4000)
    estimates = rng.normal(rng.normal(-2.5, 0.4, 4000), np.sqrt(variances))
    mean, variance = compute_posterior(estimates, variances)
    gain = 0.16 / (0.16 + variances)
    assert np.abs(mean - (-2.5 + gain * (estimates + 2.5))).mean() < 0.03
    assert np.median(variance / (gain * variances)) == pytest.approx(1, abs=0.15)


def test_missing_estimate_is_pooled_and_precise_outlier_is_kept():
    estimates = np.r_[np.random.default_rng(1).normal(-3, 0.1, 50), 0.0, -0.5]
    mean, _ = compute_posterior(estimates, np.r_[np.full(50, 0.01), np.inf, 0.01])
    assert mean[-2:] == pytest.approx([-3, -0.5], abs=0.06)


def test_two_clusters_are_not_merged():
    truth, variances = np.repeat([-1.0, -4.0], 200), np.full(400, 0.25)
    mean, _ = compute_posterior(np.random.default_rng(2).normal(truth, 0.5), variances)
    assert np.abs(mean - truth).mean() < 0.1
