"""The compiled entry points of `Pricer.choose` and `Pricer.observe`."""

from pricing.bandits.policies.linear import Policy
from pricing.demand.online import (
    OnlineDemandModel,
    SalesObservation,
    predict_at_pivot,
    update_posterior,
)
from pricing.pricers.single.state import PriceBoundsAndCost, ProductState, choose_price
from solvers.arrays import FloatArray
from solvers.jit import jit_kernel


@jit_kernel
def choose_for_covariates(
    policy: Policy,
    product: ProductState,
    bounds: PriceBoundsAndCost,
    covariates: FloatArray,
    normals: FloatArray,
) -> float:
    """Return `choose_price` for one row of `covariates`."""
    prediction = predict_at_pivot(product.model, covariates)
    return choose_price(policy, product, bounds, prediction, normals)


@jit_kernel
def update_from_scalars(
    model: OnlineDemandModel,
    price: float,
    covariates: FloatArray,
    units: float,
    exposure: float,
    sold_out: bool,
    time: float,
) -> bool:
    """Update `model` from one observation, and return whether it needs `refit_model`."""
    prediction = predict_at_pivot(model, covariates)
    observation = SalesObservation(units, exposure, sold_out)
    return update_posterior(model, prediction, price, covariates, observation, time)
