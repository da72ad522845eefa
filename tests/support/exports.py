"""Clean sales exports with known contents, and helpers that compare what was read from them."""

import numpy as np
import pandas as pd

from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history

BASE_PRICES = {"Bread": 2.4, "Honey": 6.5, "Jam": 3.2, "Oats": 1.6}


def generate_totals(seed=0, week_count=36, first_day="2023-09-04", mean_units=120):
    """Return weekly totals with elasticity -2.5, in time order, that cross a new year."""
    rng = np.random.default_rng(seed)
    base = np.tile(list(BASE_PRICES.values()), week_count)
    factor = rng.choice([0.95, 1.0, 1.0, 1.05], len(base))
    days = pd.Timestamp(first_day) + pd.to_timedelta(7 * np.arange(week_count), "D")
    return pd.DataFrame(
        {
            "date": days.repeat(len(BASE_PRICES)),
            "product": list(BASE_PRICES) * week_count,
            "price": (base * factor).round(2),
            "units": rng.poisson(mean_units * factor**-2.5),
            "cost": (0.6 * base).round(2),
        }
    )


def generate_lines(seed=0, week_count=12):
    """Return invoice lines in time order, two to an order, with a sale on every day."""
    rng = np.random.default_rng(seed)
    weekly = generate_totals(seed, week_count).set_index(["date", "product"])
    days = np.arange(7 * week_count).repeat(3)
    minutes = np.tile([540, 780, 1020], 7 * week_count) + rng.integers(0, 30, len(days))
    times = weekly.index[0][0] + pd.to_timedelta((1440 * days + minutes).repeat(2), "min")
    products = np.ravel([rng.choice(list(BASE_PRICES), 2, replace=False) for _ in days])
    rows = weekly.loc[list(zip(times.to_period("W").start_time, products, strict=True))]
    return pd.DataFrame(
        {
            "invoice": np.arange(len(times)) // 2 + 1000,
            "date": times,
            "product": products,
            "price": rows["price"].to_numpy(),
            "units": rng.integers(1, 5, len(times)),
        }
    )


def read(source, **options):
    return read_history(source, ReadOptions.from_keywords(options))


def list_sales(history):
    """Return (series name, period index, price, units) for every entry of the panel."""
    sales = history.sales
    names = np.array(history.catalogue.names)[sales.series.segment_ids]
    columns = names, sales.period, sales.price.round(6), sales.units
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def get_finding(history, check):
    """Return the first finding of a check, which must exist."""
    findings = [finding for finding in history.import_summary.findings if finding.check == check]
    assert findings, f"no {check} in {history.import_summary.findings}"
    return findings[0]


def assert_same_sales(history, expected):
    assert list_sales(history) == list_sales(expected)
    assert np.allclose(history.catalogue.current_price, expected.catalogue.current_price)


def save_csv(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path
