"""Sales panels with known elasticities, and helpers that fit them."""

import numpy as np
import pandas as pd

from pricing.estimation.fitting import FitOptions, fit_history
from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history
from tests.support.histories import list_week_starts


def build_panel(prices, units, **columns):
    """Return a sales table from arrays of shape (periods, products), or broadcastable to it."""
    period_count, product_count = shape = np.shape(units)
    table = {
        "date": list_week_starts(period_count)[:, None],
        "product": np.array([f"p{index:04}" for index in range(product_count)]),
        "price": prices,
        "units": units,
        **columns,
    }
    return pd.DataFrame({name: np.broadcast_to(table[name], shape).ravel() for name in table})


def draw_units(rng, means, noise=0.15):
    """Return negative binomial units, which the fit does not assume."""
    return rng.poisson(means * rng.gamma(noise**-2, noise**2, np.shape(means)))


def draw_sticky_log_prices(rng, shape, std=0.08, change_probability=0.15):
    """Return log prices that are redrawn at random periods and held in between."""
    is_changed = rng.random(shape) < change_probability
    last_change = np.maximum.accumulate(is_changed * np.arange(shape[0])[:, None])
    return np.take_along_axis(rng.normal(0, std, shape), last_change, axis=0)


def read_table(table, **reading):
    return read_history(table, ReadOptions.from_keywords(reading))


def fit_table(table, seed=0, **reading):
    return fit_history(read_table(table, **reading), FitOptions(seed=seed), tested=False)


def compute_coverage(elasticities, truth):
    return np.mean((elasticities.low <= truth) & (truth <= elasticities.high))
