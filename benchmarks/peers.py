"""Other bandit libraries behind `Pricer`'s two methods, each set up to suit a market.

Where a library has a regression, it fits units to (1, centred price, covariates), and prices are
evaluated on a grid. That loses less than fitting revenue, or than a model for each price.
"""

from typing import Any, NamedTuple

import numpy as np

GRID_SIZE = 51
# Features are scaled by these prior standard deviations, in units, which suit all six markets.
LEVEL_SD, SLOPE_SD, EFFECT_SD = 100.0, 50.0, 6.0


class MarketInfo(NamedTuple):
    """The market parameters given to an engine. `Pricer` uses neither the noise nor the revenue."""

    low: float
    high: float
    covariates: int
    rounds: int
    noise: float
    optimal_revenue: float
    seed: int


def create_pricer(info: MarketInfo) -> Any:
    from pricing import Pricer

    return Pricer(info.low, info.high, info.covariates, horizon=info.rounds, seed=info.seed)


class GridPricer:
    """Base class of the engines that maximize predicted revenue over a price grid."""

    def __init__(self, info: MarketInfo) -> None:
        self.prices = np.linspace(info.low, info.high, GRID_SIZE)
        self.rows = np.full((GRID_SIZE, 2 + info.covariates), LEVEL_SD)
        self.rows[:, 1] = np.linspace(-SLOPE_SD, SLOPE_SD, GRID_SIZE)
        self.chosen = slice(0, 1)

    def select_price(self, units: Any) -> float:
        index = int((self.prices * units).argmax())
        self.chosen = slice(index, index + 1)
        return float(self.prices[index])


class ContextualBandits(GridPricer):
    """Its regressor's upper bound. Its Thompson sampling draws from the wrong covariance."""

    def __init__(self, info: MarketInfo, radius: float) -> None:
        from contextualbandits.linreg import LinearRegression

        super().__init__(info)
        self._model = LinearRegression(info.noise**2, fit_intercept=False, use_float=False)
        self._alpha = radius * info.noise

    def choose(self, covariates: np.ndarray) -> float:
        self.rows[:, 2:] = EFFECT_SD * covariates
        return self.select_price(self._model.predict_ucb(self.rows, self._alpha))

    def observe(self, price: float, units: float, covariates: np.ndarray) -> None:
        self._model.partial_fit(self.rows[self.chosen], np.array([units]))


class Mabwiser(GridPricer):
    """LinUCB with one arm, which is asked about every price."""

    def __init__(self, info: MarketInfo, radius: float) -> None:
        from mabwiser.mab import MAB, LearningPolicy

        super().__init__(info)
        self._model = MAB(
            [0], LearningPolicy.LinUCB(radius * info.noise, info.noise**2), seed=info.seed
        )
        self._model.fit([0], [0.0], 0 * self.rows[:1])

    def choose(self, covariates: np.ndarray) -> float:
        self.rows[:, 2:] = EFFECT_SD * covariates
        return self.select_price([arms[0] for arms in self._model.predict_expectations(self.rows)])

    def observe(self, price: float, units: float, covariates: np.ndarray) -> None:
        self._model.partial_fit([0], [units], self.rows[self.chosen])


class BayesianBandits(GridPricer):
    """Its agent with a shared normal model, and information-directed or Thompson sampling."""

    def __init__(self, info: MarketInfo, directed: bool) -> None:
        import bayesianbandits as library

        super().__init__(info)
        self._agent = library.LipschitzContextualAgent(
            [library.Arm(index) for index in range(GRID_SIZE)],
            library.InformationDirectedSampling(200) if directed else library.ThompsonSampling(),
            library.FunctionArmFeaturizer(lambda _, arms: self.rows[arms].T[None]),
            library.NormalRegressor(alpha=1.0, beta=info.noise**-2),
            lambda units, _: units * self.prices[:, None, None],
            info.seed,
        )

    def choose(self, covariates: np.ndarray) -> float:
        self.rows[:, 2:] = EFFECT_SD * covariates
        return float(self.prices[self._agent.pull(self.rows[:1])[0]])

    def observe(self, price: float, units: float, covariates: np.ndarray) -> None:
        self._agent.update(self.rows[:1], np.array([units]))


class VowpalWabbit:
    """CATS, for continuous actions. It is told the revenue lost, as a share of the best."""

    def __init__(self, info: MarketInfo, leaves: int) -> None:
        from vowpalwabbit import Workspace

        self._model = Workspace(
            f"--cats {leaves} --bandwidth {(info.high - info.low) / leaves / 2 * 1.001} "
            f"--min_value {info.low} --max_value {info.high} --epsilon 0.03 --coin "
            f"--random_seed {info.seed} -b 12 --quiet"
        )
        self._info, self._features, self._density = info, "|", 1.0

    def choose(self, covariates: np.ndarray) -> float:
        self._features = "| " + " ".join(f"{i}:{x:.4f}" for i, x in enumerate(covariates))
        price, self._density = self._model.predict(self._features)
        return float(price)

    def observe(self, price: float, units: float, covariates: np.ndarray) -> None:
        cost = 1 - price * units / self._info.optimal_revenue
        self._model.learn(f"ca {price}:{cost}:{self._density} {self._features}")
