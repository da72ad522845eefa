"""Online Bayesian regression of one product's demand, with scale-free priors.

model = create_demand_model(curve, covariate_count, start_price, price_span, cost)
update_model(model, price, covariates, SalesObservation(units), time)
posterior = build_posterior(model, predict_at_pivot(model, covariates), remaining_rounds)
"""

from pricing.demand.likelihoods import SalesObservation
from pricing.demand.online.construction import (
    create_demand_model,
    initialize_model,
    insert_covariates,
    set_model_range,
)
from pricing.demand.online.prediction import PivotPrediction, build_posterior, predict_at_pivot
from pricing.demand.online.price_outliers import is_price_outlier
from pricing.demand.online.refit import refit_model
from pricing.demand.online.search import (
    SLOW_SEARCH_EXPOSURE,
    compute_search_factor,
    has_found_demand,
)
from pricing.demand.online.state import OnlineDemandModel, get_model_view, stack_models
from pricing.demand.online.update import update_model, update_posterior

__all__ = [
    "SLOW_SEARCH_EXPOSURE",
    "OnlineDemandModel",
    "PivotPrediction",
    "SalesObservation",
    "build_posterior",
    "compute_search_factor",
    "create_demand_model",
    "get_model_view",
    "has_found_demand",
    "initialize_model",
    "insert_covariates",
    "is_price_outlier",
    "predict_at_pivot",
    "refit_model",
    "set_model_range",
    "stack_models",
    "update_model",
    "update_posterior",
]
