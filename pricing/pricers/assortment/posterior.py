"""Bayesian linear regression of each product's units on the covariates and on all the prices.

Each product has its own online model. Its features are the intercept, the shared covariates, the
other products' prices, and last its own price.
"""

import math

import numpy as np

from pricing.demand.curves import LINEAR
from pricing.demand.online import (
    OnlineDemandModel,
    SalesObservation,
    compute_search_factor,
    create_demand_model,
    get_model_view,
    is_price_outlier,
    stack_models,
    update_model,
)
from pricing.demand.online import has_found_demand as has_found_demand
from pricing.demand.online.prediction import load_clipped_features
from pricing.numerics.ldl import back_substitute, predict_mean_and_variance
from pricing.pricers.assortment.objective import LinearDemand
from pricing.pricers.observations import ObservationBatch
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel, jit_inline, jit_kernel

# The diversion ratio is the fraction of the sales lost to a price rise that the other products
# gain in total. Its prior mean is 0.
DIVERSION_PRIOR_STD = 0.5
# Reweighting a buffered round costs the cube of the number of products, so the buffer shrinks.
MAX_BUFFERED_VALUES = 50_000
# Once demand has reached zero, a margin is at most this fraction of that at the choke price.
MAX_CHOKE_FRACTION = 0.85


class AssortmentPosterior:
    """Independent normal posteriors of the rows of a `LinearDemand`.

    Attributes:
        covariates: This round's covariates, to be set in place.
        rounds_left: The number of later rounds, or a negative number if that is unknown.
        decision_count: The number of rounds priced so far, observed or not.
    """

    def __init__(self, models: OnlineDemandModel, covariate_count: int) -> None:
        self.models, self.rounds_left, self.decision_count = models, -1.0, 0
        count = self._product_count = len(models.state)
        # The other prices stay 0, because predictions are conditioned on the covariates only.
        features = self._features = np.zeros(covariate_count + count - 1)
        self.covariates = features[:covariate_count]
        self._zero_draws = np.zeros(count_normal_draws(count))
        self._slopes = np.zeros(models.columns.shape[1])
        self._sample = bind_kernel(
            _sample_demand, models, features, self._zero_draws, 0.0, self._slopes, np.empty((1, 1))
        )
        self._fill_loadings = bind_kernel(_fill_loadings, models, features, np.empty((1, 1, 1)))
        self._effective_counts = models.state["effective_count"][:, 0]

    def estimate(self) -> LinearDemand:
        """Return the posterior mean."""
        return self.draw(self._zero_draws, 0.0)

    def draw(self, normals: FloatArray, inflation: float) -> LinearDemand:
        """Return a posterior sample whose standard deviations are scaled by `inflation`."""
        normals = np.ascontiguousarray(normals, np.float64).reshape(self._zero_draws.shape)
        coefficients = np.empty((self._product_count, self._product_count + 1))
        self._sample(self._features, normals, inflation, self._slopes, coefficients)
        return LinearDemand(coefficients)

    def compute_loadings(self) -> FloatArray:
        """Return for each product a matrix F such that FF' is the covariance of its row."""
        count = self._product_count
        loadings = np.zeros((count, count + 1, count + 1))
        self._fill_loadings(self._features, loadings)
        return loadings

    def dimension(self) -> int:
        """Return the number of coefficients in all the models."""
        return int(self.models.columns.size)

    def rounds(self) -> float:
        """Return the smallest effective sample size, so that any change point restarts tests."""
        return float(min(self._effective_counts.tolist()))

    def get_log_det_ratio(self) -> float:
        """Return the log determinant of the posterior precision over the prior precision."""
        return float(self.models.state["log_determinant_ratio"].sum())


def count_normal_draws(product_count: int) -> int:
    """Return the number of standard normal draws that one round uses."""
    return product_count * (product_count + 1)


def compute_typical_margins(start: FloatArray, span: FloatArray, cost: FloatArray) -> FloatArray:
    """Return the unit margins at `start`, bounded away from zero. They scale the prior."""
    return np.asarray(np.maximum(start - cost, np.maximum(0.1 * start, 0.01 * span)))


def create_models(
    covariate_count: int,
    start: FloatArray,
    span: FloatArray,
    cost: FloatArray,
    half_life: float | None,
    slope_prior_std: float,
    search_exposures: FloatArray,
) -> OnlineDemandModel:
    """Return stacked models whose prior mean makes the prices `start` optimal."""
    count, margins = len(start), compute_typical_margins(start, span, cost)
    cross_stds = DIVERSION_PRIOR_STD / math.sqrt(max(count - 1, 1)) / margins
    buffer_size = min(64, MAX_BUFFERED_VALUES // count**2)
    models = []
    for product in range(count):
        stds = np.concatenate([np.zeros(covariate_count), np.delete(cross_stds, product)])
        own = float(start[product]), float(span[product]), float(cost[product])
        model = create_demand_model(
            LINEAR,
            len(stds),
            *own,
            half_life,
            stds,
            buffer_size,
            slope_prior_relative_std=slope_prior_std,
            search_exposure=search_exposures[product],
        )
        # The initial pseudo-observation is at the other products' starting prices too.
        model.moments[0, -1 - count : -2] = np.delete(start, product)
        model.factor[0, -1 - count : -2] = np.delete(start, product)
        # This models the choke price. With no residual bins, effects remain linear.
        model.state["is_flexible"] = True
        models.append(model)
    return stack_models(models)


@jit_kernel
def update_models(
    models: OnlineDemandModel, margins: FloatArray, batch: ObservationBatch, features: FloatArray
) -> None:
    """Update every model from each round of `batch`. `features` is workspace."""
    count, covariate_count = batch.prices.shape[1], batch.covariates.shape[1]
    for row in range(len(batch.times)):
        if _reject_price_outliers(models, batch, row):
            continue
        _scale_cross_priors(models, margins)
        for i in range(covariate_count):
            features[i] = batch.covariates[row, i]
        for product in range(count):
            for other in range(count):
                column = covariate_count + _get_price_column(product, other, count)
                features[column] = batch.prices[row, other]
            model, sale = get_model_view(models, product), _get_observation(batch, row, product)
            update_model(model, features[-1], features[:-1], sale, batch.times[row])


@jit_kernel
def record_pending_prices(models: OnlineDemandModel, prices: FloatArray) -> None:
    """Count the information in prices not yet observed, so that a batch is not all tests."""
    for product in range(len(prices)):
        deviation = prices[product] - models.moments[product, 0, -2]
        models.state[product, 0].pending_sum_of_squares += deviation**2


@jit_kernel
def cap_at_choke_prices(models: OnlineDemandModel, prices: FloatArray) -> None:
    """Lower, in place, each price above its choke price, where sales carry no information."""
    for product in range(len(prices)):
        model = get_model_view(models, product)
        state, means, slope = model.state[0], model.moments[0], model.factor[-2, -1]
        if not has_found_demand(model):
            margin = (state.max_price - state.cost) / compute_search_factor(model)
            prices[product] = min(prices[product], state.cost + margin)
        elif state.reached_zero_demand and slope < 0:
            margin = MAX_CHOKE_FRACTION * (means[-2] - means[-1] / slope - state.cost)
            prices[product] = min(prices[product], state.cost + margin)


@jit_inline
def _get_observation(batch: ObservationBatch, row: int, product: int) -> SalesObservation:
    sold_out = batch.sold_out[row, product] != 0
    return SalesObservation(batch.units[row, product], batch.exposures[row, product], sold_out)


@jit_kernel
def _reject_price_outliers(models: OnlineDemandModel, batch: ObservationBatch, row: int) -> bool:
    """Count the round's mistyped prices. Each is a regressor in every product's model."""
    has_outlier = False
    for product in range(len(models.state)):
        model, sale = get_model_view(models, product), _get_observation(batch, row, product)
        if is_price_outlier(model, batch.prices[row, product], sale):
            model.state[0].ignored_count += 1
            model.state[0].consecutive_ignored_count += 1
            has_outlier = True
    return has_outlier


@jit_inline
def _get_price_column(product: int, other: int, count: int) -> int:
    """Return the index of the price of `other` among the `count` prices in `product`'s model."""
    return count - 1 if other == product else other - (other > product)


@jit_kernel
def _scale_cross_priors(models: OnlineDemandModel, margins: FloatArray) -> None:
    """Shrink the cross effects of a product with a small share of profit: it diverts few sales."""
    count, total_profit = len(margins), 0.0
    first_price = models.columns.shape[1] - count
    for product in range(count):
        total_profit += models.state[product, 0].response_scale * margins[product]
    for other in range(count):
        profit = models.state[other, 0].response_scale * margins[other]
        relative_size = profit * (count - 1) / (total_profit - profit + 1e-9 * total_profit)
        shrinkage = min(max(relative_size, 1e-3), 1.0)
        prior_std = shrinkage * DIVERSION_PRIOR_STD / math.sqrt(count - 1) / margins[other]
        for product in range(count):
            if product != other:
                column = first_price + _get_price_column(product, other, count)
                models.columns[product, column].prior_relative_std = prior_std


@jit_inline
def _predict_level(
    model: OnlineDemandModel, features: FloatArray, first_price: int
) -> tuple[float, float]:
    """Return the mean and the variance per unit of noise of the units at the pivot prices.

    Leaves the negated pivot prices in `model.work_row`, from the index `first_price`.
    """
    load_clipped_features(model, features)
    return predict_mean_and_variance(model.factor, model.work_row, first_price)


@jit_kernel
def _sample_demand(
    models: OnlineDemandModel,
    features: FloatArray,
    normals: FloatArray,
    inflation: float,
    slopes: FloatArray,
    coefficients: FloatArray,
) -> None:
    count = len(models.state)
    first_price = models.columns.shape[1] - count
    for product in range(count):
        model = get_model_view(models, product)
        factor, draws = model.factor, normals[product * (count + 1) :]
        noise_std = inflation * math.sqrt(model.state[0].noise_variance)
        level, variance = _predict_level(model, features, first_price)
        level += noise_std * math.sqrt(variance) * draws[count]
        for i in range(first_price):
            slopes[i] = 0.0
        for i in range(first_price, first_price + count):
            slopes[i] = factor[i, -1] + noise_std / math.sqrt(factor[i, i]) * draws[i - first_price]
        back_substitute(factor, slopes)
        for other in range(count):
            column = first_price + _get_price_column(product, other, count)
            coefficients[product, 1 + other] = slopes[column]
            level += slopes[column] * model.work_row[column]
        coefficients[product, 0] = level


@jit_kernel
def _fill_loadings(models: OnlineDemandModel, features: FloatArray, loadings: FloatArray) -> None:
    count = len(models.state)
    first_price = models.columns.shape[1] - count
    for product in range(count):
        model, rows = get_model_view(models, product), loadings[product]
        noise_variance = model.state[0].noise_variance
        rows[0, count] = math.sqrt(noise_variance * _predict_level(model, features, first_price)[1])
        for other in range(count):
            rows[0, other] = model.work_row[first_price + other]
            rows[1 + other, _get_price_column(product, other, count)] = 1.0
        # Forward substitution, for all the rows at once.
        for i in range(count):
            pivot = first_price + i
            std = math.sqrt(noise_variance / model.factor[pivot, pivot])
            multipliers = model.factor[pivot, pivot + 1 : first_price + count]
            for term in range(count + 1):
                entry = rows[term, i]
                if entry != 0:
                    remainder = rows[term, i + 1 : count]
                    for j in range(len(multipliers)):
                        remainder[j] -= entry * multipliers[j]
                    rows[term, i] = entry * std
