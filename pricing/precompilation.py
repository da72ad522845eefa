"""Fills the compile cache ahead of time, by running a small workload of every feature."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pricing.bandits.bernoulli import BernoulliBandit
from pricing.bandits.contextual import ContextualBandit
from pricing.bandits.linear import Bandit
from pricing.bandits.policies.bernoulli import BERNOULLI_POLICIES
from pricing.bandits.policies.roful import ARM_POLICIES
from pricing.common.files import check_output_directory
from pricing.pricers.assortment.policies import ASSORTMENT_POLICIES
from pricing.pricers.assortment.pricer import AssortmentPricer
from pricing.pricers.catalogue.catalogue import Catalogue
from pricing.pricers.single.policies import PRICE_POLICIES
from pricing.pricers.single.pricer import Pricer, learn_together
from pricing.pricers.stock.pricer import StockPricer
from pricing.pricers.stock.state import STOCK_POLICIES
from pricing.report.recommend import recommend
from pricing.sales.options import check_choice, split_names
from pricing.sales.synthetic_chain import generate_chain
from pricing.simulation.loading import load_scenario
from pricing.simulation.runner import simulate
from pricing.simulation.shipped import list_shipped_scenarios
from solvers import Polytope, PolytopeSolver
from solvers.jit import get_cache_directory

_ENDINGS = [0.09, 0.19, 0.29, 0.39, 0.49, 0.59, 0.69, 0.79, 0.89, 0.99]
_logger = logging.getLogger(__name__)


def compile_kernels(parts: Iterable[str] | str = ()) -> Path:
    """Compile the kernels of the built-in policies, so that later processes need not.

    The cache stays valid if it or the install is moved. It is specific to the versions of this
    package, Python, numba and NumPy, and to the CPU model unless `NUMBA_CPU_NAME=generic` is set.

    Args:
        parts: Any of "pricer", "catalogue", "assortment", "stock", "bandits", "solvers",
            "weekly-job" and "scenarios". By default, all.

    Returns:
        The cache directory, which `NUMBA_CACHE_DIR` sets.

    Raises:
        ValueError: A part is unknown, or the cache directory is not writable.
    """
    names = split_names(parts) or list(_WORKLOADS)
    for name in names:
        check_choice("parts", name, list(_WORKLOADS))
    check_output_directory(get_cache_directory())
    for name in names:
        _logger.info("Compiling: %s", name)
        _WORKLOADS[name]()
    return get_cache_directory()


def _run_pricer() -> None:
    for policy in PRICE_POLICIES:
        pricers = [Pricer(2, 12, 1, policy=policy, seed=seed) for seed in range(3)]
        for pricer in pricers:
            pricer.observe(pricer.choose([0.0]), 5, [0.0])
            pricer.observe(pricer.choose([0.0], count=2), [5, 6], np.zeros((2, 1)))
    learn_together(pricers)
    pricer.predict(5.0, [0.0])
    pricer.estimates()
    pricer.update(cost=1)


def _run_catalogue() -> None:
    for policy in PRICE_POLICIES:
        rules = {"endings": _ENDINGS}
        with Catalogue(
            policy=policy, rules=rules, attribution_window=1, exploration=0.5
        ) as catalogue:
            catalogue.add(["a", "b", "c"], low=2, high=6, cost=1, group="all")
            catalogue.observe(catalogue.decide("a", time=0).id, units=1)
            catalogue.decide(["a", "b", "c"] * 20, time=0)
            catalogue.learn(time=2)
            catalogue.update("a", cost=1.5)
            catalogue.estimates()


def _run_assortment() -> None:
    gap = {"cheaper": "a", "dearer": "b", "amount": 0.5}
    for policy in ASSORTMENT_POLICIES:
        for rules in ({"gaps": [gap]}, {"gaps": [gap], "endings": _ENDINGS, "max_change": 0.1}):
            pricer = AssortmentPricer(["a", "b"], 2, 12, policy=policy, rules=rules, seed=0)
            for _ in range(10):
                prices = pricer.choose()
                pricer.observe(prices, 100 - 8 * prices)
    pricer.predict(prices)
    pricer.estimates()


def _run_stock() -> None:
    for policy in STOCK_POLICIES:
        pricer = StockPricer([10, 20], stock=50, horizon=5, policy=policy)
        pricer.observe(pricer.choose(), 3)


def _run_bandits() -> None:
    for policy in ARM_POLICIES.keys() - {"roful"}:  # ROFUL calls a user's function.
        bandit, contextual = Bandit(2, policy), ContextualBandit(2, 1, policy)
        for arms in (np.eye(2), np.ones((20_000, 2))):
            bandit.observe(bandit.choose(arms).action, 1.0)
        contextual.observe(contextual.choose([1.0]), 1.0, [1.0])
    for policy in BERNOULLI_POLICIES:
        bernoulli = BernoulliBandit(2, policy, horizon=10)
        bernoulli.observe(bernoulli.choose(), 1)


def _run_solvers() -> None:
    # The search depends on the size: a grid, vertex enumeration, or local search.
    for size in (2, 4, 20):
        ones, identity = np.ones(size), np.eye(size)
        solver = PolytopeSolver(Polytope([ones], [size / 2], lower=0, upper=1))
        _ = solver.quadratic(identity, ones).bound, solver.optimistic(ones, identity, 1).bound


def _run_weekly_job() -> None:
    rng = np.random.default_rng(0)
    history = generate_chain(2, 3, rng).simulate_history(16, rng)
    rules = {"endings": _ENDINGS, "size_discount": 0.02}
    targets = [{"metric": "price_index", "at_most": 1.0, "priority": 1}]
    columns: dict[str, Any] = {"brand": "brand", "size": "size"}
    for policy in PRICE_POLICIES.keys() - {"besbes-zeevi"}:
        recommend(history, policy=policy)
    for zone in ("zone", ""):
        recommend(history, rules=rules | {"targets": targets}, zone=zone, **columns)
    clear_by = history["date"].max() + np.timedelta64(28, "D")
    recommend(history.assign(closing_stock=500), clear_by=clear_by)


def _run_scenarios() -> None:
    for name in list_shipped_scenarios():
        scenario = load_scenario(name)
        # A scenario that schedules events is valid only for its own number of rounds.
        rounds = 2 if scenario.kind in ("retail", "features", "assortment") else None
        simulate(name, rounds=rounds, runs=1, jobs=1)


_WORKLOADS: dict[str, Callable[[], None]] = {
    "pricer": _run_pricer,
    "catalogue": _run_catalogue,
    "assortment": _run_assortment,
    "stock": _run_stock,
    "bandits": _run_bandits,
    "solvers": _run_solvers,
    "weekly-job": _run_weekly_job,
    "scenarios": _run_scenarios,
}
