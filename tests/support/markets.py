"""The markets on which regret is measured, as scenario dicts."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from pricing import Pricer

ScenarioDict = dict[str, Any]
FIVE_EFFECTS = (8, -6, 4, 3, -2)
SHOP_PRICES = {"low": 12, "high": 32, "cost": 10, "start": 20}


class Market(NamedTuple):
    """`reference_regret` is noise std * optimal margin * sqrt(rounds), a Cramér-Rao bound."""

    name: str
    scenario: ScenarioDict
    reference_regret: float


def build_linear_market(
    name: str,
    rounds: int,
    curve: tuple[float, float, float],
    prices: tuple[float, float],
    effects: tuple[float, ...] = (),
    covariate_std: float = 1.0,
) -> Market:
    """Return a market with `curve` as (intercept, slope, noise) and `prices` as (low, high)."""
    intercept, slope, noise = curve
    scenario = {
        "rounds": rounds,
        "price": {"low": prices[0], "high": prices[1]},
        "demand": {"intercept": intercept, "slope": slope, "noise": noise},
        "covariates": [
            {"name": f"x{i + 1}", "effect": effect, "sd": covariate_std}
            for i, effect in enumerate(effects)
        ],
    }
    return Market(name, scenario, noise * intercept / (-2 * slope) * math.sqrt(rounds))


FIXED_MARKETS = [
    build_linear_market("covariates", 5000, (100, -8, 10), (2, 12), FIVE_EFFECTS),
    build_linear_market("plain", 5000, (100, -8, 10), (2, 12)),
    build_linear_market("short", 104, (100, -8, 10), (2, 12), FIVE_EFFECTS),
    build_linear_market("noisy", 1000, (100, -6, 30), (4, 12), FIVE_EFFECTS),
    build_linear_market("off-centre", 1000, (100, -5, 10), (3, 12), (8, -6), 0.5),
    build_linear_market("quiet", 1000, (100, -10, 5), (3, 9), (8, -6), 0.5),
]


def sample_linear_markets(count: int, seed: int) -> Iterator[Market]:
    """Yield linear markets of any scale, cost and horizon, with a uniform optimal price."""
    rng = np.random.default_rng(seed)
    log_uniform = partial(_sample_log_uniform, rng)
    for number in range(count):
        low = log_uniform(0.05, 500)
        high, cost = low * log_uniform(1.5, 5), low * rng.choice([0, rng.uniform(0.2, 0.8)])
        optimum, units = rng.uniform(low, high), log_uniform(2, 20_000)
        slope, noise = -units / (optimum - cost), units * log_uniform(0.05, 0.6)
        rounds, intercept, covariates = round(log_uniform(50, 10_000)), units - slope * optimum, []
        for index in range(rng.integers(0, 7)):
            std = log_uniform(0.01, 100)
            mean, effect = std * rng.normal(0, 10), units * rng.normal(0, 0.08) / std
            covariates.append({"name": f"x{index}", "mean": mean, "sd": std, "effect": effect})
            intercept -= effect * mean
        scenario = {
            "rounds": rounds,
            "price": {"low": low, "high": high, "cost": float(cost)},
            "demand": {"intercept": intercept, "slope": slope, "noise": noise},
            "covariates": covariates,
        }
        yield Market(f"random {number}", scenario, noise * (optimum - cost) * math.sqrt(rounds))


def sample_constant_elasticity_markets(count: int, seed: int) -> Iterator[Market]:
    """Yield such markets with constant elasticity and lognormal noise."""
    rng = np.random.default_rng(seed)
    log_uniform = partial(_sample_log_uniform, rng)
    for number in range(count):
        low = log_uniform(0.05, 500)
        high, cost = low * log_uniform(1.5, 4), low * rng.uniform(0.4, 0.9)
        optimum, units = rng.uniform(low, high), log_uniform(20, 20_000)
        noise, rounds = log_uniform(0.05, 0.6), round(log_uniform(50, 5000))
        slope = -optimum / (optimum - cost)
        demand = {"intercept": math.log(units / optimum**slope), "slope": slope, "noise": noise}
        effects = enumerate(rng.normal(0, 0.08, rng.integers(0, 4)))
        scenario = {
            "rounds": rounds,
            "price": {"low": low, "high": high, "cost": cost},
            "demand": demand | {"curve": "constant-elasticity", "sales": "lognormal"},
            "covariates": [{"name": f"x{index}", "effect": effect} for index, effect in effects],
        }
        reference_regret = noise * units * (optimum - cost) * math.sqrt(rounds)
        yield Market(f"elastic {number}", scenario, reference_regret)


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def build_besbes_zeevi_scenario(curve: str) -> ScenarioDict:
    """Return a market of Table 1 of Besbes and Zeevi (2015)."""
    intercepts, slopes = {
        "clipped-linear": ((0.8, 1), (-1, -0.2)),
        "exponential": ((-0.2, 0), (-1, -0.3)),
        "logit": ((0, 1), (-1, -0.5)),
    }[curve]
    return {
        "rounds": 1000,
        "price": {"low": 0, "high": 5, "start": 1},
        "demand": {
            "curve": curve,
            "intercept": dict(zip(("low", "high"), intercepts, strict=True)),
            "slope": dict(zip(("low", "high"), slopes, strict=True)),
            "noise": 0.25,
        },
    }


def build_catalogue_scenario(*groups: tuple[int, float, float]) -> ScenarioDict:
    """Return 52 weeks of `groups`, each a product count and its elasticities' mean and std."""
    return {
        "rounds": 52,
        "price": {"low": 1.2, "high": 2.8, "cost": 1, "start": 2.2},
        "demand": {
            "curve": "constant-elasticity",
            "intercept": 6,
            "sales": "lognormal",
            "noise": 0.3,
        },
        "products": [
            {"count": count, "slope": {"mean": mean, "sd": std}} for count, mean, std in groups
        ],
    }


def build_conversion_scenario(optimum: float) -> ScenarioDict:
    """Return 30,000 visitors with logit demand, of whom 2% buy at the starting price of 20."""

    def compute_first_order_condition(slope: float) -> float:
        return 1 + (optimum - 10) * slope * (1 - expit(logit(0.02) + slope * (optimum - 20)))

    slope = brentq(compute_first_order_condition, -0.5, -0.001)
    demand = {"intercept": float(logit(0.02) - 20 * slope), "slope": slope}
    return {
        "rounds": 30_000,
        "price": SHOP_PRICES,
        "demand": demand | {"curve": "logit", "sales": "binomial"},
    }


def build_zhao_scenario(dimension: int) -> ScenarioDict:
    """Return a market of Table S.1 of Zhao, Jiang and Yu (2024)."""
    scale = dimension**-0.5
    covariate = {"kind": "uniform", "low": scale, "high": 2 * scale}
    covariate |= {"effect": 1.6 * scale, "slope_effect": -scale}
    return {
        "rounds": 490_000,
        "price": {"low": 0, "high": 3},
        "demand": {"curve": "logit", "sales": "binomial", "intercept": 0, "slope": 0},
        "covariates": [covariate | {"name": f"z{index}"} for index in range(dimension)],
    }


def build_daily_market(optimum: float = 20.0, noise: float = 0.1) -> Market:
    """Return a year of linear demand, with 100 units a day at the starting price of 20."""
    slope = -100 / (2 * optimum - 30)
    demand = {"intercept": 100 - 20 * slope, "slope": slope, "sales": "lognormal", "noise": noise}
    scenario = {"rounds": 365, "price": SHOP_PRICES, "demand": demand}
    return Market("daily", scenario, -slope * noise * (optimum - 10) ** 2 * math.sqrt(365))


def compute_holding_loss(optimum: float) -> float:
    """Return the fraction of profit that holding the price of 20 loses in a daily market."""
    return ((optimum - 20) / (optimum - 10)) ** 2


def measure_typo_loss(demand: str, typo_round: int, factor: float, seed: int) -> float:
    """Return the fraction of profit lost in 1,000 rounds if one price is mistyped by `factor`."""
    rng, pricer = np.random.default_rng(seed), Pricer(**SHOP_PRICES, demand=demand, seed=seed)
    profit = 0.0
    for index in range(1000):
        price = pricer.choose()
        mean = max(300 - 10 * price, 0)
        pricer.observe(price * (factor if index == typo_round else 1), rng.poisson(mean))
        profit += (price - 10) * mean
    return 1 - profit / 1000 / 1000


def override_scenario(market: Market, **overrides: Any) -> ScenarioDict:
    """Return the scenario of `market` with keys replaced. A dict is merged into its table."""
    scenario = market.scenario
    return scenario | {
        key: scenario.get(key, {}) | value if isinstance(value, dict) else value
        for key, value in overrides.items()
    }


def compute_nambiar_linear_revenue() -> float:
    """Return the revenue per round, by quadrature, of pricing by the best linear fit of demand."""
    x = np.linspace(-1, 1, 400_001)
    level = 1 + 0.5 / (x + 1.03)
    prices = (np.polyval(np.polyfit(x, level, 1), x) / 1.8).clip(0.69, 9.81)
    return float(np.mean(prices * (level - 0.9 * prices)))
