"""The weekly job as an analyst would script it: one statsmodels regression for each product."""

import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm


def price_product(rows: pd.DataFrame) -> pd.Series:
    regressors = pd.DataFrame({"price": np.log(rows["price"]), "promo": rows["promo"]})
    fit = sm.OLS(np.log(rows["units"] + 0.5), sm.add_constant(regressors)).fit()
    elasticity, (low, high) = fit.params["price"], fit.conf_int().loc["price"]
    current, cost = rows["price"].iloc[-1], rows["cost"].iloc[-1]
    best = cost * elasticity / (1 + elasticity) if elasticity < -1 else current
    price = round(min(max(best, 0.9 * current), 1.1 * current), 2)
    return pd.Series({"elasticity": elasticity, "low": low, "high": high, "price": price})


if __name__ == "__main__":
    pd.read_csv(sys.argv[1]).groupby("product").apply(price_product).to_csv(sys.argv[2])
