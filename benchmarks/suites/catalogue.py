"""`Catalogue`: 100,000 logit products in memory, and single calls on SQLite.

Every product has its own range and cost, and has learned from 3 periods of sales. The baseline is
a dict of 5,000 `Pricer` objects, timed per product. Loading is opening the database, against
`Pricer.load` of one file each. The bare insert uses `sqlite3` with the catalogue's durability
(write-ahead log, synchronous FULL) in the same directory, so that ratio depends on the disk.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

from benchmarks.measure import Job, Row, build_speedup_row, format_duration, time_interleaved
from pricing import Catalogue, Pricer

PRODUCT_COUNT, PRICER_COUNT, FILE_COUNT, CALL_COUNT = 100_000, 5000, 300, 200
SETTINGS = {"demand": "logit", "seed": 0}
VISITORS = 200


def generate_products() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    start = np.exp(rng.normal(3, 1, PRODUCT_COUNT))
    columns = {"low": 0.6 * start, "high": 1.6 * start, "cost": 0.5 * start, "start": start}
    names = [f"sku-{index}" for index in rng.permutation(PRODUCT_COUNT)]
    return pd.DataFrame({"product": names, **columns, "group": np.arange(PRODUCT_COUNT) // 500})


def build_catalogue(products: pd.DataFrame, url: Path | None = None) -> Catalogue:
    catalogue = Catalogue(url, **SETTINGS, attribution_window=0)
    catalogue.add(products)
    return catalogue


def build_pricers(products: pd.DataFrame) -> dict[str, Pricer]:
    rows = products.drop(columns="group").itertuples(index=False)
    return {
        name: Pricer(low, high, cost=cost, start=start, **SETTINGS)
        for name, low, high, cost, start in rows
    }


def time_period(catalogue: Catalogue, products: pd.DataFrame, time: int) -> list[float]:
    """Return the seconds per product of `decide`, `observe` and `learn`."""
    times = [perf_counter()]
    shown = catalogue.decide(products["product"], time=time)
    times.append(perf_counter())
    rates = 0.1 * np.exp(2 - 2 * shown["price"] / products["start"])
    units = np.random.default_rng(time).binomial(VISITORS, rates)
    catalogue.observe(shown["id"], units, exposure=VISITORS)
    times.append(perf_counter())
    catalogue.learn(time)
    return list(np.diff([*times, perf_counter()]) / len(products))


def measure_memory(products: pd.DataFrame) -> Iterator[Row]:
    subset, description = products[:PRICER_COUNT], f"{PRODUCT_COUNT:,} products in memory"
    ours = Job(lambda: build_catalogue(products), PRODUCT_COUNT)
    times = time_interleaved(ours, Job(lambda: build_pricers(subset[:500]), 500), turns=3)
    yield build_speedup_row(f"{description}: building, each", *times, "`Pricer`", 50)
    catalogue, pricers = build_catalogue(products), build_pricers(subset)
    for time in range(3):
        _, observe_seconds, learn_seconds = time_period(catalogue, products, time)
        for pricer in pricers.values():
            pricer.observe(pricer.choose(), 18 + time, exposure=VISITORS)
    names, pricer_names = products["product"].tolist(), list(pricers)
    ours = Job(lambda: catalogue.decide(names, time=9), PRODUCT_COUNT)
    loop = Job(lambda: [pricers[name].choose() for name in pricer_names], PRICER_COUNT)
    times = time_interleaved(ours, loop)
    yield build_speedup_row(f"{description}: `decide`, each", *times, "`Pricer.choose`", 10)
    lists = cycle([names[1:], names[:-1]])
    times = time_interleaved(
        Job(lambda: catalogue.decide(next(lists), time=9), len(names) - 1), loop
    )
    yield build_speedup_row(
        "The same, with another list in each call", *times, "`Pricer.choose`", None
    )
    yield Row(f"{description}: `observe`, each", format_duration(observe_seconds))
    yield Row(f"{description}: `learn`, each", format_duration(learn_seconds))
    [seconds] = time_interleaved(Job(catalogue.estimates, PRODUCT_COUNT), turns=1)
    yield Row(f"{description}: `estimates`, each", format_duration(seconds))
    single = Job(lambda: [catalogue.decide(name) for name in names[:CALL_COUNT]], CALL_COUNT)
    yield Row("One `decide` in memory", format_duration(*time_interleaved(single)))


def measure_sqlite(products: pd.DataFrame, directory: Path) -> Iterator[Row]:
    description, path = f"{PRODUCT_COUNT:,} products on SQLite", directory / "shop.db"
    pricer = Pricer(12, 32, cost=10, start=20, **SETTINGS)
    pricer.observe(pricer.choose(), 20, exposure=VISITORS)
    pricer.save(file := directory / "pricer.json")
    files = Job(lambda: [Pricer.load(file) for _ in range(FILE_COUNT)], FILE_COUNT)
    with build_catalogue(products, path) as catalogue:
        seconds = time_period(catalogue, products, 0)
        for call, duration in zip(("decide", "observe", "learn"), seconds, strict=True):
            yield Row(f"{description}: `{call}`, each", format_duration(duration))
        times = time_interleaved(
            Job(lambda: Catalogue(path).close(), PRODUCT_COUNT), files, turns=2
        )
        yield build_speedup_row(f"{description}: loading, each", *times, "`Pricer.load`", 50)
        yield from measure_single_calls(
            catalogue, products["product"][:CALL_COUNT].tolist(), directory
        )


def measure_single_calls(catalogue: Catalogue, names: list[str], directory: Path) -> Iterator[Row]:
    with closing(sqlite3.connect(directory / "bare.db", isolation_level=None)) as bare:
        bare.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE log (id INTEGER PRIMARY KEY, time, product, price, propensity)"
        )
        insert, ids = "INSERT INTO log VALUES (NULL, 0.0, ?, 19.5, 0.5)", []
        decide, baseline, observe = time_interleaved(
            Job(lambda: ids.extend(catalogue.decide(name).id for name in names), len(names)),
            Job(lambda: [bare.execute(insert, (name,)) for name in names], len(names)),
            Job(lambda: [catalogue.observe(ids.pop(), 1) for _ in names], len(names)),
        )
    for call, seconds, target in (("decide", decide, 3), ("observe", observe, None)):
        times = format_duration(seconds), f"bare insert {format_duration(baseline)}"
        verdict = (f"at most {target} times", seconds <= target * baseline) if target else ()
        yield Row(
            f"One `{call}` on SQLite", *times, f"{seconds / baseline:.1f} times as long", *verdict
        )


def measure_rows() -> Iterator[Row]:
    products = generate_products()
    yield from measure_memory(products)
    with TemporaryDirectory() as directory:
        yield from measure_sqlite(products, Path(directory))
