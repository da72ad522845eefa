"""The speed baseline: linear Thompson sampling for one price, as a hand-written NumPy loop."""

import numpy as np

from solvers.arrays import FloatArray


def run_numpy_lints(
    covariates: FloatArray, levels: FloatArray, slope: float, low: float, high: float
) -> None:
    """Run recursive least squares on units = `levels` + `slope` * price, one round at a time."""
    size = covariates.shape[1] + 2
    covariance, target, row = 1e4 * np.eye(size), np.zeros(size), np.ones(size)
    normals = 10 * np.random.default_rng(0).standard_normal((len(levels), size))
    for x, level, normal in zip(covariates, levels, normals, strict=True):
        theta = covariance @ target + np.linalg.cholesky(covariance) @ normal
        intercept = theta[0] + theta[2:] @ x
        price = min(max(-intercept / (2 * theta[1]), low), high) if theta[1] < 0 else high
        row[1], row[2:] = price, x
        gain = covariance @ row
        covariance -= np.outer(gain, gain / (1 + row @ gain))
        target += (level + slope * price) * row
