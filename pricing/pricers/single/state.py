"""One product's state and its decision kernel, which `Pricer` and the simulator share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pricing.bandits.policies.linear import Policy
from pricing.common.validation import MAX_MAGNITUDE, check_float, check_integer, format_suggestion
from pricing.demand.curves import (
    LOGIT,
    DemandPosterior,
    get_curve_code,
    has_log_price,
    transform_price,
)
from pricing.demand.online import (
    SLOW_SEARCH_EXPOSURE,
    OnlineDemandModel,
    PivotPrediction,
    build_posterior,
    compute_search_factor,
    create_demand_model,
    get_model_view,
    has_found_demand,
    set_model_range,
    stack_models,
)
from pricing.demand.online.prior import compute_mean_price
from pricing.pricers.single.price_range import PriceRange, build_price_range
from pricing.rules import ProductConstraints
from pricing.rules.kernels import compute_scalar_bounds
from solvers.arrays import FloatArray, IntArray, create_record_dtype
from solvers.jit import jit_inline, jit_when_called

NORMAL_DRAW_COUNT = 2
"""The number of standard normal draws that one decision takes."""
# Once zero demand is observed, prices go at most this fraction of the way from the greedy price to
# the choke price, above which observations carry no information.
MAX_CHOKE_FRACTION = 0.7
PRODUCT_SETTINGS = create_record_dtype(
    [
        ("floor", "f8"),
        ("ceiling", "f8"),
        ("min_margin", "f8"),
        ("max_change", "f8"),  # 0 if frozen
        ("horizon", "i8"),  # 0 if unknown
        ("start_price", "f8"),
        ("current_price", "f8"),  # NaN until a price is given or chosen
        ("decision_count", "i8"),
    ]
)


class ProductState(NamedTuple):
    """A demand model, one `PRODUCT_SETTINGS` record, and the price grid (empty if continuous)."""

    model: OnlineDemandModel
    settings: Any
    grid: FloatArray


class StackedProductStates(NamedTuple):
    """Product states along a first axis. `grid_slices` has each one's (start, stop) in `grids`."""

    models: OnlineDemandModel
    settings: Any
    grids: FloatArray
    grid_slices: IntArray

    def copy(self) -> "StackedProductStates":
        """Return a copy that shares only the grids."""
        return self._replace(models=self.models.copy(), settings=self.settings.copy())


class PriceBoundsAndCost(NamedTuple):
    """One round's price range and unit cost."""

    low: float
    high: float
    cost: float


def check_bounds_and_cost(low: Any, high: Any, cost: Any, curve: int) -> PriceBoundsAndCost:
    """Return the arguments as floats, or raise `ValueError` if they are invalid for `curve`."""
    low = check_float("low", low, 0, MAX_MAGNITUDE)
    high = check_float("high", high, 0, MAX_MAGNITUDE)
    if low > high:
        raise ValueError(f"The price range is empty: low ({low:g}) is above high ({high:g}).")
    if low == 0 and has_log_price(curve):
        raise ValueError("low must be above 0 for constant-elasticity demand.")
    return PriceBoundsAndCost(low, high, check_float("cost", cost, 0, MAX_MAGNITUDE))


def create_product_state(
    bounds: PriceBoundsAndCost,
    constraints: ProductConstraints,
    covariate_count: int = 0,
    demand: str = "linear",
    start: float | None = None,
    horizon: int | None = None,
    half_life: float | None = None,
    policy: Policy | None = None,
    interactions: Sequence[int] = (),
) -> ProductState:
    """Return a product whose first price is `start`, or the midpoint of the feasible range.

    `interactions` holds the indices of the covariates that also change the slope.
    """
    curve = get_curve_code(demand)
    low, high, cost = bounds = _check_profitable_range(bounds, curve)
    current = math.nan if start is None else check_float("start", start, low, high)
    if constraints.rules:
        constraints.check_feasible(low, high, current, cost)
    settings = np.zeros(1, PRODUCT_SETTINGS)
    settings["horizon"] = 0 if horizon is None else check_integer("horizon", horizon, 1, 10**15)
    settings["current_price"] = current
    _set_rules(settings, constraints)
    options: dict[str, Any] = {"is_flexible": True, "interactions": interactions}
    options |= getattr(policy, "MODEL_OPTIONS", {})
    if start is None:
        floor, ceiling, min_margin, *_ = constraints
        start = (max(low, cost, floor, cost / (1 - min_margin)) + min(high, ceiling)) / 2
        if curve == LOGIT:
            # One observation says too little to correct a narrow prior at an arbitrary midpoint.
            options.pop("slope_prior_relative_std", None)
    settings["start_price"] = start
    model = create_demand_model(
        curve, covariate_count, start, high - low, cost, half_life, **options
    )
    model.state["low_price"] = low
    model.state["search_exposure"] = min(SLOW_SEARCH_EXPOSURE, (horizon or math.inf) / 10)
    return ProductState(model, settings, constraints.list_grid_prices(low, high))


def index_interactions(interactions: Any, covariate_names: Sequence[str]) -> list[int]:
    """Return the sorted indices in `covariate_names` of one name or of a list of names."""
    is_list = isinstance(interactions, Iterable) and not isinstance(interactions, str)
    names = list(interactions) if is_list else [interactions]
    for name in names:
        if name not in covariate_names:
            hint = format_suggestion(name, covariate_names)
            raise ValueError(f"interactions must name covariates, and {name!r} is not one. {hint}")
    return [index for index, name in enumerate(covariate_names) if name in names]


def update_product_state(
    product: ProductState, bounds: PriceBoundsAndCost, constraints: ProductConstraints
) -> ProductState:
    """Change the range, cost and rules of `product` in place, and return it with its new grid.

    Raises:
        ValueError: No price is profitable or satisfies the rules. Nothing has then changed.
    """
    low, high, cost = _check_profitable_range(bounds, int(product.model.state["curve"][0]))
    constraints.check_feasible(low, high, float(get_current_price(product)), cost)
    grid = constraints.list_grid_prices(low, high)
    _set_rules(product.settings, constraints)
    set_model_range(product.model, high - low, cost)
    product.model.state["low_price"] = low
    return product._replace(grid=grid)


def _check_profitable_range(bounds: PriceBoundsAndCost, curve: int) -> PriceBoundsAndCost:
    low, high, cost = bounds = check_bounds_and_cost(*bounds, curve)
    if low == high:
        raise ValueError(f"The price range is empty: low and high are both {low:g}.")
    if cost >= high:
        raise ValueError(f"No price makes a profit: the cost ({cost:g}) reaches high ({high:g}).")
    return bounds


def _set_rules(settings: Any, constraints: ProductConstraints) -> None:
    for name in ("floor", "ceiling", "min_margin"):
        settings[name] = getattr(constraints, name)
    settings["max_change"] = 0.0 if constraints.frozen else constraints.max_change


def stack_product_states(products: Sequence[ProductState]) -> StackedProductStates:
    """Copy `products` into stacked arrays. A grid that several share is stored once."""
    grids = {id(product.grid): product.grid for product in products}
    stops = dict(zip(grids, np.cumsum([len(grid) for grid in grids.values()]), strict=True))
    return StackedProductStates(
        stack_models([product.model for product in products]),
        np.stack([product.settings for product in products]),
        np.concatenate(list(grids.values())),
        np.array([(stops[id(grid)] - len(grid), stops[id(grid)]) for _, _, grid in products]),
    )


@jit_when_called
def get_product_view(products: StackedProductStates, index: int) -> ProductState:
    """Return a view of the product at `index`."""
    grid = products.grids[products.grid_slices[index, 0] : products.grid_slices[index, 1]]
    return ProductState(get_model_view(products.models, index), products.settings[index], grid)


@jit_inline
def compute_feasible_range(
    product: ProductState, bounds: PriceBoundsAndCost, current_price: float
) -> PriceRange:
    """Return the prices in `bounds` that satisfy the rules. `current_price` may be NaN."""
    settings = product.settings[0]
    rules = settings.floor, settings.ceiling, settings.min_margin, settings.max_change
    low, high = compute_scalar_bounds(bounds.low, bounds.high, *rules, bounds.cost, current_price)
    return build_price_range(low, high, bounds.cost, product.grid)


@jit_inline
def get_current_price(product: ProductState) -> float:
    """Return the latest chosen price, or else the given start, the latest observed price or NaN."""
    price = product.settings[0].current_price
    return float(product.model.state[0].latest_price if math.isnan(price) else price)


@jit_when_called
def choose_price(
    policy: Policy,
    product: ProductState,
    bounds: PriceBoundsAndCost,
    prediction: PivotPrediction,
    normals: FloatArray,
) -> float:
    """Choose and record the next price. If none is feasible, return NaN and change nothing."""
    prices, posterior = prepare_decision(product, bounds, prediction)
    if math.isnan(prices.low):
        return math.nan
    price = float(policy.choose(prices, posterior, normals))
    return record_decision(product, prices, prediction.pivot, price)


@jit_inline
def prepare_decision(
    product: ProductState, bounds: PriceBoundsAndCost, prediction: PivotPrediction
) -> tuple[PriceRange, DemandPosterior]:
    """Return the arguments of a policy. The range's `low` is NaN if no price is feasible."""
    settings, model = product.settings[0], product.model
    prices = compute_feasible_range(product, bounds, get_current_price(product))
    remaining_rounds = float(settings.horizon - settings.decision_count - 1)
    posterior = build_posterior(model, prediction, remaining_rounds)
    curve, state, high = posterior.mean_curve, model.state[0], math.inf
    if not has_found_demand(model):
        high = prices.cost + (state.max_price - prices.cost) / compute_search_factor(model)
    elif state.reached_zero_demand and curve.slope < 0:
        greedy = curve.compute_optimal_price(prices.cost, prices.low, prices.high)
        choke_price = curve.pivot - curve.level / curve.slope
        high = greedy + MAX_CHOKE_FRACTION * max(choke_price - greedy, 0.0)
    if high < prices.high and prices.low <= prices.high:
        prices = prices.restrict_range(prices.low, high)
    return prices, posterior


@jit_inline
def record_decision(product: ProductState, prices: PriceRange, pivot: float, price: float) -> float:
    """Round a policy's `price` to `prices`, record it as current and pending, and return it."""
    settings, state = product.settings[0], product.model.state[0]
    if not math.isfinite(price):
        raise ValueError("The policy must return a finite price.")
    if settings.decision_count == 0:
        state.anchor_price = compute_mean_price(product.model)
        if state.observation_count == 0:
            price = settings.start_price
        if state.observation_count == 0 and math.isnan(settings.current_price):
            # The wider the range, the more likely it is that its midpoint sells nothing.
            ratio = state.low_price / (state.low_price + state.price_span)
            state.search_exposure = max(state.search_exposure * ratio**2, 0.5)
            state.anchor_price = math.nan if state.curve == LOGIT else state.anchor_price
    price = settings.current_price = prices.round_price(price)
    settings.decision_count += 1
    state.pending_sum_of_squares += (transform_price(state.curve, price) - pivot) ** 2
    return price
