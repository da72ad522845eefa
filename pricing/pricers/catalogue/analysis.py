"""DataFrames from a catalogue: its log, its estimates, the holdout lift and off-policy values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pricing.common.labeled_inputs import convert_to_array
from pricing.common.validation import check_array, check_float, format_suggestion
from pricing.demand.online.prior import SLOPE_PRIOR_RELATIVE_STD
from pricing.numerics import off_policy
from pricing.numerics.lift import estimate_lift
from pricing.pricers.catalogue import kernels
from pricing.pricers.catalogue.inputs import NUMERIC_FIELDS
from pricing.pricers.catalogue.stack import ProductStack
from pricing.storage.base import PENDING, DecisionBatch
from solvers.arrays import FloatArray, IntArray

METRICS = ("profit", "revenue", "units")
PRICE_TOLERANCE = 1e-9


def build_price_frame(stack: ProductStack, records: Any) -> pd.DataFrame:
    """Return the result of deciding for a list of products."""
    columns = {
        "id": records["id"].copy(),
        "product": stack.build_name_column(records["product_id"]),
    }
    columns |= {name: records[name].copy() for name in ("price", "propensity", "is_holdout")}
    return pd.DataFrame(columns, copy=False)


def build_decision_frame(stack: ProductStack, batch: DecisionBatch) -> pd.DataFrame:
    """Return the log. Units are NaN while a decision is neither reported nor learned."""
    records = batch.records
    is_learned = records["status"] != PENDING
    columns = {"id": records["id"], "time": records["time"]}
    columns["product"] = stack.build_name_column(records["product_id"])
    columns |= {"price": records["price"], "propensity": records["propensity"]}
    columns["units"] = np.where(is_learned | records["is_reported"], records["units"], np.nan)
    columns |= {name: records[name] for name in ("exposure", "sold_out", "cost", "is_holdout")}
    columns["is_learned"] = is_learned
    return pd.DataFrame(_add_covariates(stack, batch, columns))


def build_estimate_frame(stack: ProductStack, confidence: float) -> pd.DataFrame:
    """Return each product's settings and fit. The fit is NaN without observations."""
    from scipy.special import stdtrit

    records = stack.get_records()
    state = stack.models.stacked.state[: len(records), 0]
    summary = np.full((len(records), 3), np.nan)
    observed = np.flatnonzero(state["observation_count"])
    for ids in np.array_split(observed, len(observed) // 4096 + 1):
        models, rows = stack.models.copy_models(ids), np.empty((len(ids), 3))
        # As in `Pricer.estimates`, a policy's narrow prior would make the intervals undercover.
        models.state["slope_prior_relative_std"] = SLOPE_PRIOR_RELATIVE_STD
        means = models.moments[:, 0, 1 : len(stack.reader.feature_names) + 1].copy()
        kernels.summarize_models(models, stack.terms[ids], means, rows)
        summary[ids] = rows
    elasticity, error, best_price = summary.T
    coefficient_count = stack.models.stacked.columns.shape[1]
    degrees = np.maximum(state["effective_count"][observed] - coefficient_count, 0) + 2
    error[observed] *= stdtrit(degrees, (1 + _check_confidence(confidence)) / 2)
    columns = {
        "product": pd.array(records["name"], "str"),
        "group": pd.array(records["group"], "str"),
    }
    columns |= {name: records[name] for name in (*NUMERIC_FIELDS, "is_active")}
    columns |= {"observations": state["observation_count"], "units": records["learned_units"]}
    columns |= {"elasticity": elasticity, "elasticity_low": elasticity - error}
    return pd.DataFrame(columns | {"elasticity_high": elasticity + error, "best_price": best_price})


def estimate_holdout_lift(batch: DecisionBatch, confidence: float) -> pd.DataFrame:
    """Return the lift per visitor of each of `METRICS`, over the holdout."""
    confidence, shares = _check_confidence(confidence), batch.records["holdout_share"]
    records = batch.records[(batch.records["status"] != PENDING) & (shares > 0) & (shares < 1)]
    if not len(records):
        raise ValueError(
            "No learned decision was made with a holdout. Set a share such as `holdout=0.1`, and "
            "call `learn` once the attribution windows have closed."
        )
    # Pooling periods with different shares would confound the arms with time.
    records = records[records["holdout_share"] == records["holdout_share"][-1]]
    clusters = _number_clusters(records)
    is_control = np.bincount(clusters, records["is_holdout"]) > 0
    exposure = np.ones(len(is_control))
    is_anonymous = records["visitor_hash"] == 0
    exposure[clusters[is_anonymous]] = records["exposure"][is_anonymous]
    rows = []
    for metric in METRICS:
        values = records["units"] * _compute_unit_values(metric, records["price"], records["cost"])
        totals = off_policy.sum_by_cluster(values, clusters)
        rows.append((metric, *estimate_lift(totals, exposure, is_control, confidence)))
    return pd.DataFrame(rows, columns=["metric", "lift", "lift_low", "lift_high"])


def estimate_policy_value(
    stack: ProductStack, batch: DecisionBatch, policy: Any, metric: str, confidence: float
) -> pd.DataFrame:
    """Return the mean `metric` per decision of the logged policy and of the target `policy`."""
    if metric not in METRICS:
        raise ValueError(f'`metric` cannot be "{metric}". {format_suggestion(metric, METRICS)}')
    batch = batch.select_rows((batch.records["status"] != PENDING) & ~batch.records["is_holdout"])
    targets = _compute_target_prices(stack, batch, policy)
    batch, targets = batch.select_rows(~np.isnan(targets)), targets[~np.isnan(targets)]
    records = batch.records
    if not len(records):
        raise ValueError("The log does not support this policy: no learned decision applies to it.")
    low, high = records["min_price"], records["max_price"]
    is_outside = np.abs(np.clip(targets, low, high) - targets) > PRICE_TOLERANCE * np.abs(targets)
    if is_outside.any():
        index = is_outside.argmax()
        raise ValueError(
            f"The log does not support this policy: its price was impossible in "
            f"{is_outside.sum():,} of {len(records):,} decisions. Decision {records['id'][index]} "
            f"drew from {low[index]:g} to {high[index]:g}, not {targets[index]:g}. Log with "
            "`exploration=0.1` and a price grid, or select other decisions."
        )
    is_match = np.isclose(records["price"], targets, rtol=PRICE_TOLERANCE, atol=0)
    weights, clusters = is_match / records["propensity"], _number_clusters(records)
    prices = np.column_stack([records["price"], targets])
    unit_values = _compute_unit_values(metric, prices, records["cost"][:, None])
    rewards = records["units"] * unit_values[:, 0]
    off_policy.check_overlap(weights, rewards, clusters)
    logged, target = (_predict_units(stack, batch, prices) * unit_values).T
    ones, common = np.ones(len(records)), (clusters, _check_confidence(confidence))
    values = {
        "logged": off_policy.estimate_self_normalized(ones, rewards, *common),
        "self-normalised": off_policy.estimate_self_normalized(weights, rewards, *common),
        "doubly robust": off_policy.estimate_doubly_robust(
            weights, rewards - logged, target, *common
        ),
    }
    rows = [(name, *value) for name, value in values.items()]
    frame = pd.DataFrame(rows, columns=["estimator", "value", "value_low", "value_high"])
    sizes = map(off_policy.compute_effective_sample_size, (ones, weights, weights))
    return frame.assign(effective_decisions=list(sizes))


def _check_confidence(confidence: Any) -> float:
    return check_float("confidence", confidence, 1e-6, 1 - 1e-12)


def _add_covariates(stack: ProductStack, batch: DecisionBatch, columns: dict[str, Any]) -> Any:
    table = batch.covariates.reshape(len(batch.records), len(stack.reader))
    for name, values in zip(stack.reader.names, table.T, strict=True):
        columns[f"{name} (covariate)" if name in columns else name] = pd.Series(
            values
        ).infer_objects()
    return columns


def _compute_target_prices(stack: ProductStack, batch: DecisionBatch, policy: Any) -> FloatArray:
    """Return the target price of each decision, or NaN where `policy` does not apply."""
    records = batch.records
    if callable(policy):
        # It sees only what was known before the decision, and so cannot depend on the outcome.
        columns = {"time": records["time"], "cost": records["cost"]}
        columns["product"] = stack.build_name_column(records["product_id"])
        policy = policy(pd.DataFrame(_add_covariates(stack, batch, columns)))
    elif isinstance(policy, Mapping | pd.Series):
        policy, prices = dict(policy), np.full(len(stack.records), np.nan)
        prices[stack.find_ids(list(policy))] = check_array("`policy`", [*policy.values()], (None,))
        return np.asarray(prices[records["product_id"]])
    elif isinstance(policy, str) or np.ndim(policy) or hasattr(policy, "choose"):
        raise ValueError("`policy` must be a price, a dict of prices by product, or a function.")
    targets = convert_to_array("The result of `policy`", policy)
    if targets.shape not in ((), (len(records),)) or np.isinf(targets).any():
        raise ValueError(f"`policy` must give one finite price for each of {len(records):,} rows.")
    return np.full(len(records), targets)


def _predict_units(stack: ProductStack, batch: DecisionBatch, prices: FloatArray) -> FloatArray:
    """Return prequential predictions: each uses only the product's earlier decisions."""
    records, predictions = batch.records.copy(), prices.copy()
    ids, records["product_id"] = np.unique(records["product_id"], return_inverse=True)
    models = stack.create_prior_models(ids)
    kernels.predict_then_learn(models, records, stack.encode_covariates(batch), predictions)
    # A decision's own exposure is reported with its outcome, so the previous one is used.
    history = pd.DataFrame({"rate": records["units"] / records["exposure"]})
    history["exposure"], products = records["exposure"], records["product_id"]
    history["rate"] = history["rate"].groupby(products).cummax()
    max_rate, exposure = history.groupby(products).shift(fill_value=0.0).to_numpy().T[:, :, None]
    return np.asarray(np.clip(np.nan_to_num(predictions), 0, np.maximum(max_rate, 0)) * exposure)


def _compute_unit_values(metric: str, prices: FloatArray, costs: FloatArray) -> FloatArray:
    return {"profit": prices - costs, "revenue": prices, "units": np.ones_like(prices)}[metric]


def _number_clusters(records: Any) -> IntArray:
    """Number the visitors from 0. A decision with no visitor is a cluster by itself."""
    keys = np.where(records["visitor_hash"] == 0, -records["id"], records["visitor_hash"])
    return np.unique(keys, return_inverse=True)[1]
