"""Coefficient estimates and predictions of an online demand model, with Student's t intervals."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from pricing.bandits.posteriors.gaussian import compute_covariance_root
from pricing.common.text import escape_control_characters
from pricing.common.validation import check_float
from pricing.demand.curves import invert_link, transform_price
from pricing.demand.online import OnlineDemandModel, build_posterior, predict_at_pivot, refit_model
from pricing.demand.online.prior import SLOPE_PRIOR_RELATIVE_STD, compute_unit_elasticity_slope
from solvers.arrays import FloatArray


class Estimate(NamedTuple):
    """A point estimate, with the ends of its interval."""

    value: float
    low: float
    high: float


class Estimates(NamedTuple):
    """The fitted demand: intercept + slope * price + the sum of effect * covariate.

    On the log curves that sum is the logarithm of the units, and for logit demand the log odds of a
    purchase. For constant elasticity the slope multiplies the logarithm of the price.

    Attributes:
        intercept: The constant term.
        slope: The coefficient of the price.
        effects: The coefficient of each covariate, by name.
        elasticity: The price elasticity at the mean price and units.
        noise: The standard deviation of a typical period's units, on the scale of that sum.
        observations: The number of observations.
        shifts: The number of detected changes in demand.
        interactions: What each unit of a covariate adds to the slope, by name.
        ignored: The number of observations rejected because their price seemed mistyped.
    """

    intercept: Estimate
    slope: Estimate
    effects: dict[str, Estimate]
    elasticity: Estimate
    noise: float
    observations: int
    shifts: int
    interactions: Mapping[str, Estimate] = MappingProxyType({})
    ignored: int = 0

    def __str__(self) -> str:
        interactions = [(f"slope x {name}", row) for name, row in self.interactions.items()]
        rows = [("intercept", self.intercept), ("slope", self.slope), *self.effects.items()]
        rows += [*interactions, ("elasticity", self.elasticity)]
        rows = [(escape_control_characters(name), row) for name, row in rows]
        width = max(len(name) for name, _ in rows)
        lines = [
            f"{name:{width}} {value:10.4g}  ({low:.4g} to {high:.4g})"
            for name, (value, low, high) in rows
        ]
        footer = f"noise {self.noise:.3g}, {self.observations:,} observations"
        if self.ignored:
            footer += f", {self.ignored:,} more ignored for an implausible price"
        return "\n".join([*lines, footer])


def summarize_model(model: OnlineDemandModel, names: Sequence[str], confidence: float) -> Estimates:
    """Return the coefficients of `model`, whose covariates are `names`."""
    model, quantile = _refit_for_inference(model, confidence)
    state = model.state[0]
    # Row 0 holds the coefficients, and the other rows a square root of their covariance.
    root = compute_covariance_root(model.factor, math.sqrt(state["noise_variance"]))
    table = np.vstack([model.work_row[:-1], root])
    columns, count = model.columns[len(names) + 1 : -1], len(names)
    sources, centers = columns["source_index"], columns["source_center"]
    interactions, pivot = table[:, count + 1 : -1], state["interaction_pivot"]
    mean_slope = table[:, -1] + interactions @ (model.moments[0, sources] - centers)
    # Expand each interaction's (covariate - center) * (price feature - pivot).
    table[:, 0] += pivot * (interactions @ centers)
    table[:, sources] -= pivot * interactions
    table[:, -1] -= interactions @ centers
    table = np.column_stack([table, mean_slope / compute_unit_elasticity_slope(model)])
    errors = quantile * np.linalg.norm(table[1:], axis=0)
    intercept, *effects, slope, elasticity = (
        Estimate(value, value - error, value + error)
        for value, error in zip(table[0].tolist(), errors.tolist(), strict=True)
    )
    return Estimates(
        intercept,
        slope,
        dict(zip(names, effects[:count], strict=True)),
        elasticity,
        math.sqrt(state["noise_variance"] * state["effective_count"] / state["total_weight"]),
        int(state["observation_count"]),
        int(state["change_count"]),
        {names[source - 1]: row for source, row in zip(sources, effects[count:], strict=True)},
        int(state["ignored_count"]),
    )


def predict_units(
    model: OnlineDemandModel, prices: FloatArray, covariates: FloatArray, confidence: float
) -> FloatArray:
    """Return the mean units for an exposure of 1, and their interval, with shape (3, prices)."""
    model, quantile = _refit_for_inference(model, confidence)
    posterior = build_posterior(model, predict_at_pivot(model, covariates), 0.0)
    curve, pivot, level, slope = posterior.mean_curve
    offsets = transform_price(curve, prices) - pivot
    errors = quantile * np.sqrt(posterior.level_variance + posterior.slope_variance * offsets**2)
    predictors: FloatArray = level + slope * offsets + np.outer([0, -1, 1], errors)
    with np.errstate(over="ignore"):
        return np.maximum(invert_link(curve, predictors), 0)


def _refit_for_inference(
    model: OnlineDemandModel, confidence: float
) -> tuple[OnlineDemandModel, float]:
    """Return a refitted copy of `model`, and the two-sided t quantile for `confidence`."""
    from scipy.special import stdtrit

    confidence = check_float("confidence", confidence)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence:g}.")
    if model.state["observation_count"] == 0:
        raise ValueError("There is nothing to estimate from yet. Observe some sales first.")
    model = model.copy()
    # A policy's narrower prior reduces regret, but would make the intervals undercover.
    model.state["slope_prior_relative_std"] = SLOPE_PRIOR_RELATIVE_STD
    model.state["interaction_prior_scale"] = model.state["interaction_prior_scale"].clip(min=1)
    refit_model(model)
    degrees_of_freedom = max(model.state["effective_count"][0] - len(model.columns), 0) + 2
    return model, float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))
