"""The feature map that expresses pricing with linear demand as a linear bandit."""

import numpy as np
from numpy.typing import ArrayLike

from pricing.common.validation import check_array, check_float
from solvers.arrays import FloatArray


def price_features(prices: ArrayLike, covariates: ArrayLike = (), cost: float = 0.0) -> FloatArray:
    """Return the features (p - cost) * (1, p, X) of each price p.

    If demand is alpha + beta p + gamma.X, profit is these features times (alpha, beta, gamma).

    Args:
        prices: One price, or a menu of shape (prices,).
        covariates: X, of shape (covariates,).
        cost: The cost of one unit.

    Returns:
        Shape (covariates + 2,) for one price, or (prices, covariates + 2) for a menu.

    Raises:
        ValueError: An argument is not finite or has the wrong shape.
    """
    menu = check_array("prices", prices, () if np.isscalar(prices) else (None,))
    rows = check_array("covariates", covariates, (None,))[None]
    features = build_menu_features(menu.ravel(), rows, check_float("cost", cost))
    return features.reshape(*menu.shape, features.shape[-1])


def build_menu_features(menu: FloatArray, covariates: FloatArray, cost: float) -> FloatArray:
    """Return `price_features` for each row of `covariates`, as (round, price, feature)."""
    features = np.empty((len(covariates), len(menu), covariates.shape[1] + 2))
    features[..., 0], features[..., 1], features[..., 2:] = 1.0, menu, covariates[:, None]
    features *= (menu - cost)[:, None]
    return features
