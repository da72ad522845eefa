"""Rejection of a mistyped price, which as a leverage point would decide the slope by itself."""

from pricing.demand.curves import invert_link, transform_price
from pricing.demand.likelihoods import SalesObservation
from pricing.demand.online.prior import compute_mean_price, has_sparse_sales
from pricing.demand.online.state import OnlineDemandModel
from solvers.jit import jit_when_called

# A distant price is this factor from the mean price, and this one beyond all observed prices.
MEAN_PRICE_RATIO, EXTREME_PRICE_RATIO = 3.0, 1.5
# After this many rejections in a row, the price is taken to have really moved.
MAX_CONSECUTIVE_REJECTIONS = 2
# With fewer expected units than this, one observation cannot confirm a distant price.
MIN_CONFIRMING_UNITS = 3.0


@jit_when_called
def is_price_outlier(model: OnlineDemandModel, price: float, observation: SalesObservation) -> bool:
    """Return whether `price` is distant, was not just chosen, and left the units as usual."""
    state = model.state[0]
    low, high = state.min_price / EXTREME_PRICE_RATIO, state.max_price * EXTREME_PRICE_RATIO
    if low <= price <= high or state.consecutive_ignored_count >= MAX_CONSECUTIVE_REJECTIONS:
        return False
    if state.observation_count == 0:
        low, high = state.low_price, state.max_price + state.price_span
        return not low / MEAN_PRICE_RATIO <= price <= high * MEAN_PRICE_RATIO
    mean_price, means = compute_mean_price(model), model.moments[0]
    offset = transform_price(state.curve, price) - means[-2]
    if mean_price / MEAN_PRICE_RATIO <= price <= mean_price * MEAN_PRICE_RATIO:
        return False
    if offset**2 <= 1.1 * state.pending_sum_of_squares or state.is_ordinary_least_squares:
        return False
    usual = invert_link(state.curve, means[-1])
    expected = max(invert_link(state.curve, means[-1] + model.factor[-2, -1] * offset), 0.0)
    rate = observation.units / observation.exposure
    if has_sparse_sales(model) and usual * observation.exposure < MIN_CONFIRMING_UNITS:
        return bool(observation.units < MIN_CONFIRMING_UNITS)
    return bool(abs(rate - usual) < abs(rate - expected))
