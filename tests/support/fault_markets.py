"""Markets that violate the assumptions of the assortment and stock pricers' demand models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from pricing import AssortmentPricer, StockPricer

COST, START = np.array([10.0, 6.0, 15.0]), np.array([20.0, 12.0, 30.0])
DIVERSION = 0.15


class FaultMarket(NamedTuple):
    """Linear demand, clipped at 0, whose steady-state optimum is near `optimum` x `START`.

    Attributes:
        units: The expected units per round at the optimum.
        level: A multiplier of demand, as a function of the round.
        slope: A multiplier of the slopes that leaves the units at `START` unchanged.
        carryover: The short-run slope that is added to the steady-state one, relative to it.
        memory: The smoothing factor of the reference price. 0 is a rival that matches in a round.
        typo: The factor by which the first product's price is misreported in round 20.
        high: The top of the range, as a multiple of `START`.
        noise: The relative standard deviation of normal sales, or None for Poisson sales.
    """

    rounds: int = 1000
    optimum: float = 1.0
    units: float = 100.0
    level: Callable[[int], float] = lambda _: 1.0
    slope: Callable[[int], float] = lambda _: 1.0
    carryover: float = 0.0
    memory: float = 0.0
    typo: float = 1.0
    high: float = 1.6
    noise: float | None = None
    is_start_given: bool = True

    def compute_units(self, prices: Any, reference: Any, round_index: int) -> Any:
        """Return the expected units of the first `prices.shape[-1]` products."""
        count = prices.shape[-1]
        best, margins = self.optimum * START[:count], (self.optimum * START - COST)[:count]
        slopes = (DIVERSION * (1 - np.eye(count)) - np.eye(count)) / margins
        slopes /= -slopes.T @ margins
        turn = (self.slope(round_index) - 1) * (prices - START[:count])
        # A product that no longer sells diverts no more sales as its price rises further.
        offsets = prices - best + turn
        capped = np.minimum(offsets, 1.5 * margins)
        relative = 1 + capped @ slopes.T + (offsets - capped) * slopes.diagonal()
        relative -= self.carryover * (prices - reference) / margins
        return self.units * self.level(round_index) * np.maximum(relative, 0)

    def sample_units(self, mean: Any, rng: np.random.Generator) -> Any:
        """Return one round's sales."""
        return (
            rng.poisson(mean) if self.noise is None else rng.normal(mean, self.noise * self.units)
        )


def simulate_assortment(market: FaultMarket, seed: int) -> tuple[float, float, AssortmentPricer]:
    """Return the pricer's and the held prices' loss against the best steady prices, and it."""
    start = START if market.is_start_given else None
    pricer = AssortmentPricer(
        ["a", "b", "c"], 0.6 * START, market.high * START, cost=COST, start=start, seed=seed
    )
    rng, reference, profits = np.random.default_rng(seed), START, np.zeros(3)
    optima: dict[float, Any] = {}
    for index in range(market.rounds):
        if market.slope(index) not in optima:
            optima[market.slope(index)] = _find_steady_optimum(market, index)
        prices, best = pricer.choose(), optima[market.slope(index)]
        plans = np.array([prices, START, best])
        means = market.compute_units(plans, np.array([reference, START, best]), index)
        profits += ((plans - COST) * means).sum(axis=1)
        reported = prices * [market.typo if index == 20 else 1, 1, 1]
        pricer.observe(reported, market.sample_units(means[0], rng))
        reference = market.memory * reference + (1 - market.memory) * prices
    return 1 - profits[0] / profits[2], 1 - profits[1] / profits[2], pricer


def simulate_stock(
    market: FaultMarket, seed: int, stock_ratio: float = 0.8, **settings: Any
) -> tuple[float, float, StockPricer]:
    """Return the pricer's and the held price's loss against the best fixed price, and it.

    The stock is `stock_ratio` times the season's demand at the optimum without a stock limit.
    """
    grid = START[0] * np.array([0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3, 1.4, market.high])[:, None]
    totals = sum(market.compute_units(grid, grid, index) for index in range(market.rounds))
    stock = round(stock_ratio * market.units * sum(map(market.level, range(market.rounds))))
    fixed_profits = ((grid - COST[0]) * np.minimum(totals, stock))[:, 0]
    pricer = StockPricer(grid[:, 0], stock, market.rounds, COST[0], seed, **settings)
    rng, reference, profit = np.random.default_rng(seed), START[0], 0.0
    for index in range(market.rounds):
        if (price := pricer.choose()) is None:
            break
        mean = market.compute_units(np.array([price]), reference, index)[0]
        units = min(max(round(market.sample_units(mean, rng)), 0), pricer.available)
        profit += (price - COST[0]) * units
        pricer.observe(price * (market.typo if index == 20 else 1), units)
        reference = market.memory * reference + (1 - market.memory) * price
    return 1 - profit / fixed_profits.max(), 1 - fixed_profits[3] / fixed_profits.max(), pricer


def _find_steady_optimum(market: FaultMarket, round_index: int) -> Any:
    def compute_loss(prices: Any) -> float:
        return (
            float((COST - prices) @ market.compute_units(prices, prices, round_index))
            / market.units
        )

    return minimize(compute_loss, min(market.optimum, 1) * START, method="Nelder-Mead").x


FAULT_MARKETS = {
    "steady demand": FaultMarket(optimum=1.1),
    "a price mistyped 10 times too high": FaultMarket(optimum=1.1, typo=10),
    "a price mistyped 10 times too low": FaultMarket(optimum=1.1, typo=0.1),
    "0.02 sales a round": FaultMarket(rounds=15_000, optimum=1.1, units=0.02),
    "fourfold growth": FaultMarket(rounds=365, level=lambda t: 4 ** (t / 365)),
    "a season of ±40%": FaultMarket(rounds=730, level=lambda t: 1 + 0.4 * np.sin(t / 58)),
    "a reference price": FaultMarket(optimum=1.12, carryover=1.0, memory=0.7),
    "a rival that matches": FaultMarket(optimum=1.12, carryover=1.0),
    "slopes that halve": FaultMarket(rounds=2000, slope=lambda t: 1.0 if t < 500 else 0.5),
    "a range far past zero demand": FaultMarket(high=6, noise=0.1, is_start_given=False),
}
