"""The Kalman filters and the coefficient tree, against dense Gaussian algebra."""

import numpy as np
import pytest

from pricing.estimation import kalman
from pricing.estimation.hierarchy import CoefficientTree, Message, combine_with_prior

PERIODS = np.r_[0, 1, 2, 5, 6, 9:26]
OFFSETS = np.array([0, len(PERIODS)])
STEP_VARIANCES = np.array([0.03])


@pytest.fixture
def problem():
    """Return values and variances with a missing row, and the dense covariance of the rest."""
    rng = np.random.default_rng(0)
    values, variances = rng.normal(size=len(PERIODS)), rng.uniform(0.1, 0.5, len(PERIODS))
    variances[3] = np.inf
    levels = kalman.INITIAL_LEVEL_VARIANCE + STEP_VARIANCES * np.minimum.outer(PERIODS, PERIODS)
    is_observed = np.isfinite(variances)
    covariance = (levels + np.diag(variances))[np.ix_(is_observed, is_observed)]
    return values, variances, is_observed, levels, covariance


def test_smoother_gives_the_posterior_mean(problem):
    values, variances, is_observed, level_covariance, covariance = problem
    levels, workspace = np.empty((2, len(values)))
    kalman.smooth_levels(OFFSETS, PERIODS, values, variances, STEP_VARIANCES, levels, workspace)
    expected = level_covariance[:, is_observed] @ np.linalg.solve(covariance, values[is_observed])
    assert levels == pytest.approx(expected)


def test_likelihood_terms_match_the_dense_covariance(problem):
    values, variances, is_observed, _, covariance = problem
    terms, is_censored = np.zeros((2, 1, 1)), np.zeros(len(values), dtype=bool)
    kalman.accumulate_likelihood_terms(
        OFFSETS, PERIODS, values, variances, is_censored, STEP_VARIANCES, *terms, np.empty((3, 1))
    )
    square = values[is_observed] @ np.linalg.solve(covariance, values[is_observed])
    assert terms.ravel() == pytest.approx([square, np.linalg.slogdet(covariance)[1]])


def test_whitening_gives_generalized_least_squares(problem):
    values, variances, is_observed, _, covariance = problem
    columns = np.c_[values, np.sin(PERIODS)].astype(np.float32)
    outputs = np.zeros_like(columns), np.zeros(len(values)), np.zeros((1, 2)), np.zeros(1)
    kalman.whiten_columns(OFFSETS, PERIODS, columns, variances, STEP_VARIANCES, *outputs)
    expected = columns[is_observed].T @ np.linalg.solve(covariance, columns[is_observed])
    assert outputs[0].T @ outputs[0] == pytest.approx(expected, rel=1e-4)


def test_belief_propagation_matches_the_joint_posterior():
    rng = np.random.default_rng(1)
    products, groups = np.array([0, 0, 1, 1, 2, 2]), np.array(list("aaaabb"))
    factors, shift = rng.normal(size=(6, 3, 2)), rng.normal(size=(6, 2))
    precision, variances = factors.mT @ factors, rng.uniform(0.1, 1, (4, 2))
    tree = CoefficientTree(products, groups.tolist())
    message = tree.propagate_up(Message(precision, shift), variances[:3], None)
    catalogue = combine_with_prior(message, np.zeros(2), variances[3])
    posterior, _ = tree.propagate_down(catalogue, np.sqrt(variances[:3]))

    levels = np.arange(6), products, groups, np.zeros(6)
    prior = sum(
        np.kron(labels[:, None] == labels, np.diag(variance))
        for labels, variance in zip(levels, variances, strict=True)
    )
    likelihood = np.einsum("mn,mij->minj", np.eye(6), precision).reshape(12, 12)
    covariance = np.linalg.inv(np.linalg.inv(prior) + likelihood)
    assert posterior.mean.ravel() == pytest.approx(covariance @ shift.ravel())
    assert posterior.covariance[0] == pytest.approx(covariance[:2, :2])
