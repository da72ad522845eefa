"""Small sales histories for the tests of the weekly job."""

import numpy as np
import pandas as pd


def list_week_starts(count, first="2024-01-01"):
    return np.datetime64(first) + 7 * np.arange(count)


def generate_series(name="tea", elasticity=-3.0, last=4.0, count=40, seed=0, units=2000, **columns):
    """Constant-elasticity demand with little noise, at prices of 3 to 5 that end on `last`."""
    rng = np.random.default_rng(seed)
    price = np.r_[rng.uniform(3, 5, count - 1).round(2), last]
    mean_units = units * (price / 4) ** elasticity * np.exp(rng.normal(0, 0.02, count))
    table = {
        "date": list_week_starts(count),
        "product": name,
        "price": price,
        "units": mean_units.round(),
    }
    return pd.DataFrame(table | columns)


def combine_series(*parts):
    return pd.concat(parts, ignore_index=True)


def build_history_from_pairs(*pairs, **columns):
    return pd.DataFrame(pairs, columns=["price", "units"]).assign(**columns)
