"""A LightGBM forecast of log units for the orange juice data, from lags and all prices."""

import lightgbm
import numpy as np
import pandas as pd

LAGS = range(2, 20)
TREE_COUNT = 300
PARAMETERS = {
    "objective": "regression",
    "learning_rate": 0.05,
    "num_leaves": 63,
    "min_data_in_leaf": 100,
    "num_threads": 1,
    "deterministic": True,
    "verbose": -1,
}


def build_features(sales: pd.DataFrame, last_week: int) -> pd.DataFrame:
    """Return features for each row of `sales`, whose lags use no units after `last_week`."""
    keys = ["store", "product", "week"]
    known = sales[sales["week"] <= last_week]
    log_units = np.log(known.pivot(index="week", columns=["store", "product"], values="units"))
    log_units = log_units.reindex(range(sales["week"].min(), last_week + 4)).ffill()
    week_index = log_units.index.get_indexer(sales["week"])
    series_index = log_units.columns.get_indexer(pd.MultiIndex.from_frame(sales[keys[:2]]))
    history = {f"lag_{lag}": log_units.shift(lag) for lag in LAGS}
    history["recent_mean"] = log_units.shift(LAGS[0]).rolling(40, min_periods=1).mean()
    prices = sales.pivot(index=["store", "week"], columns="product", values="price")
    prices = prices.loc[pd.MultiIndex.from_frame(sales[["store", "week"]])].to_numpy()
    return sales[["week", "price", "deal", "feature"]].assign(
        store=sales["store"].astype("category").cat.codes,
        product=sales["product"].astype("category").cat.codes,
        relative_price=sales["price"] / np.nanmean(prices, axis=1),
        **{f"price_{index}": column for index, column in enumerate(prices.T)},
        **{name: table.to_numpy()[week_index, series_index] for name, table in history.items()},
    )


def train_model(features: pd.DataFrame, units: pd.Series) -> lightgbm.Booster:
    """Return a model of log `units`."""
    dataset = lightgbm.Dataset(features, np.log(units), categorical_feature=["store", "product"])
    return lightgbm.train(PARAMETERS, dataset, TREE_COUNT)
