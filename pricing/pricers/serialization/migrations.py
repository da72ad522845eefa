"""Migration of saved pricers from format 1, which stored the arrays as they were in memory."""

from typing import Any

import numpy as np

# Each table maps a field of format 2 to its name in format 1.
_SCALAR_FIELDS = {
    "cost": "cost",
    "price_span": "span",
    "half_life": "half_life",
    "detects_changes": "forgets",
    "is_ordinary_least_squares": "plain",
    "is_flexible": "flexible",
    "slope_prior_relative_std": "slope_width",
    "anchor_price": "anchor",
    "prior_elasticity": "prior_elasticity",
    "prior_elasticity_variance": "prior_elasticity_variance",
    "prior_relative_noise_variance": "prior_noise",
    "prior_noise_count": "prior_noise_rows",
    "observation_count": "observations",
    "has_sales": "has_sold",
    "reached_zero_demand": "met_zero_demand",
    "first_time": "began",
    "latest_time": "now",
    "effective_count": "rows",
    "total_weight": "weight",
    "latest_price": "latest_price",
    "min_price": "lowest_price",
    "max_price": "highest_price",
    "pending_sum_of_squares": "pending",
    "observations_until_refit": "rows_until_refit",
    "response_scale": "size",
    "noise_variance": "noise",
    "noise_variance_scale": "noise_unit",
    "log_determinant_ratio": "information",
    "cusum_upper": "rise",
    "cusum_lower": "fall",
    "price_feature_ewma": "recent_feature",
    "change_count": "shifts",
    "has_nonlinear_effects": "bent",
}
_FEATURE_FIELDS = {
    "feature_mean": "mean",
    "bins_per_unit": "bins_per_unit",
    "prior_relative_std": "width",
    "prior_mean": "centre",
    "ridge_penalty": "ridge",
    "clip_radius": "reach",
    "bin_center": "middle",
}
_BIN_FIELDS = {
    "effect": "height",
    "residual_count": "rows",
    "residual_sum": "total",
    "residual_sum_of_squares": "squares",
}
_BUFFER_FIELDS = {
    **{name: name for name in ("units", "exposure", "sold_out", "time", "weight")},
    "effective_count": "rows",
}
_MODEL_ARRAYS = ("state", "columns", "moments", "factor", "early_rows", "early_sales", "bends")


def migrate_format_1(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 content of a pricer of class `kind` that was saved in format 1."""
    memory, settings = content["memory"], dict(content["settings"])
    common = {"policy": settings.pop("policy"), "random": content["random"]}
    arrays = {name: memory[name] for name in _MODEL_ARRAYS}
    if kind == "Pricer":
        terms = _select_index(memory["terms"], 0)
        return common | {
            "models": [_migrate_model(arrays)],
            "settings": settings,
            "rules": content["rules"],
            "start_price": terms["start"],
            "current_price": terms["current"],
            "decision_count": terms["chosen"],
        }
    product_count = len(memory["moments"])
    common["models"] = [_migrate_model(_select_index(arrays, i)) for i in range(product_count)]
    if kind == "StockPricer":
        return common | _migrate_season(content)
    return common | {
        "settings": settings,
        "rules": content["rules"],
        "current_prices": memory["current"],
        "decision_count": memory["chosen"][0],
    }


def _migrate_season(content: dict[str, Any]) -> dict[str, Any]:
    memory = content["memory"]
    clock, products = _select_index(memory["clock"], 0), memory["products"]
    return {
        "settings": {
            "horizon": clock["horizon"],
            "markdown": clock["markdown"],
            "traffic": content["traffic"],
            "demand": content["settings"]["demand"],
        },
        "products": [
            {
                "name": name,
                "prices": content["prices"][index][: int(products["rungs"][index])],
                "cost": products["cost"][index],
                "start": products["start"][index],
                "uses": memory["uses"][index],
                "price_ceiling": products["ceiling"][index],
            }
            for index, name in enumerate(content["products"])
        ],
        "resources": [
            {"name": name, "stock": stock}
            for name, stock in zip(content["resources"], memory["stock"], strict=True)
        ],
        "round_index": clock["round"],
    }


def _migrate_model(arrays: dict[str, Any]) -> dict[str, Any]:
    scalars = _select_index(arrays["state"], 0)
    moments, factor = np.array(arrays["moments"], float), np.array(arrays["factor"], float)
    bins, buffered_count = _rename_fields(arrays["bends"], _BIN_FIELDS), int(scalars["early_rows"])
    buffered = _select_index(arrays["early_sales"], slice(buffered_count))
    # Format 1 has no counts of sales or exposure, so each observation is taken as one of each.
    derived_scalars = {
        "prior_cost": scalars["cost"],
        "sale_count": scalars["observations"] * scalars["has_sold"],
        "total_exposure": scalars["observations"],
        "has_nonbinary_units": scalars["has_sold"],
        "reference_features": [scalars["recent_feature"]] * 2,
    }
    buffer = {
        "design_rows": arrays["early_rows"][:buffered_count],
        "observations": _rename_fields(buffered, _BUFFER_FIELDS)
        | {"predictor": ["nan"] * len(buffered["units"])},
    }
    return {
        "scalars": _rename_fields(scalars, _SCALAR_FIELDS) | derived_scalars,
        "features": _rename_fields(arrays["columns"], _FEATURE_FIELDS),
        "statistics": {
            "intercept_weight": moments[0, 0],
            "means": moments[0, 1:].tolist(),
            "scatter": moments[1:, 1:][np.triu_indices(len(moments) - 1)].tolist(),
        },
        "factor": {
            "diagonal": factor.diagonal().tolist(),
            "upper": factor[np.triu_indices(len(factor), 1)].tolist(),
        },
        "residual_bins": [_select_index(bins, index) for index in range(len(bins["effect"]))],
        "buffer": buffer if buffered_count >= 0 else None,
    }


def _rename_fields(record: dict[str, Any], fields: dict[str, str]) -> dict[str, Any]:
    return {new_name: record[old_name] for new_name, old_name in fields.items()}


def _select_index(columns: Any, index: int | slice) -> Any:
    """Index the first axis of a list, or of every list in nested dictionaries."""
    if isinstance(columns, dict):
        return {name: _select_index(column, index) for name, column in columns.items()}
    return columns[index]
