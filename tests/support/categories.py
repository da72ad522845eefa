"""Random small categories, and reference optima that share no code with the optimizer."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linprog, minimize

from pricing.estimation.fitting import FitOptions, fit_history
from pricing.estimation.plans import read_plan
from pricing.estimation.prediction import compute_promotion_cost_factors, predict_demand
from pricing.recommendation.catalogue import price_catalogue
from pricing.recommendation.constraints import build_rule_set
from pricing.recommendation.inputs import build_inputs
from pricing.recommendation.options import RecommendationOptions
from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history

TOLERANCE = 1e-9
MAX_COMBINATIONS = 300_000
DEMAND_COLUMNS = ["base_units", "list_price", "slope", "nesting"]
COLUMNS = {name: name for name in ("group", "zone", "family", "brand", "size", "competitor")}


class Category(NamedTuple):
    """`series` has a row for each product and store, in the order of the catalogue."""

    series: pd.DataFrame
    rules: dict


def simulate_history(series, rng, week_count=24):
    """Return nested constant-elasticity sales at random prices, and last at the current ones."""
    factors = np.vstack(
        [rng.uniform(0.75, 1.3, (week_count - 1, len(series))), np.ones(len(series))]
    )
    prices = (series["today"].to_numpy() * factors).round(2)
    base_units, list_price, slope, nesting = series[DEMAND_COLUMNS].to_numpy().T
    nests = (series["group"] + "/" + series["store"]).to_numpy()
    same_nest = nests[:, None] == nests
    attraction = base_units * (prices / list_price) ** slope
    units = attraction * ((attraction @ same_nest) / (base_units @ same_nest)) ** -nesting
    units *= rng.lognormal(0, 0.02, units.shape)
    weeks, indices = np.divmod(np.arange(units.size), len(series))
    rows = series.drop(columns=DEMAND_COLUMNS).take(indices)
    return rows.assign(week=weeks, price=prices.ravel(), units=units.round().ravel())


def fit_category(history):
    """Return the fit of a history from `simulate_history`."""
    columns = {role: name for role, name in COLUMNS.items() if name in history}
    sales = read_history(history, ReadOptions(date="week", current_price="today", **columns))
    return fit_history(sales, FitOptions("constant-elasticity"), tested=False, for_revenue=False)


def price_category(fit, rules, **options):
    """Return the `Recommendations` for a fit, by default with the greedy policy."""
    options = RecommendationOptions(rules=rules, **{"policy": "greedy", **options}).validate()
    rule_set, plan = build_rule_set(fit.history, rules), read_plan(fit.history, None, ReadOptions())
    inputs = build_inputs(fit, rule_set, plan, np.zeros(len(rule_set), dtype=bool), options)
    return price_catalogue(fit, inputs, options)


def generate_category(rng, has_grid):
    """Return 3 to 6 products in 1 to 3 stores, with a random choice of every kind of rule."""
    count, store_count = rng.integers(3, 7), rng.integers(1, 4)
    names = [f"p{index}" for index in range(count)]
    products = pd.DataFrame({"product": names, "list_price": rng.uniform(2.5, 6, count)})
    products["group"] = [f"g{index}" for index in rng.integers(0, rng.integers(1, 3), count)]
    if rng.random() < 0.3:
        products.loc[1, "list_price"] = products.loc[0, "list_price"]
        products["family"] = ["line", "line", *[""] * (count - 2)]
    rules = {"min": 0.5, "max": 20, "max_change": float(rng.choice([0.1, 0.15, 0.2]))}
    rules["min_margin"] = float(rng.choice([0, 0.2, 0.3]))
    if has_grid:
        rules["endings"] = [[0.49, 0.99], [0.29, 0.49, 0.79, 0.99]][rng.integers(2)]
    else:
        rules["currency_unit"] = 0.0001
    if rng.random() < 0.4:
        products["brand"] = [*[""] * (count - 3), "b", "b", "b"]
        products["size"] = (products["list_price"] * rng.uniform(9, 11, count)).round(1)
        rules["size_discount"] = 0.02
    series = products.merge(pd.DataFrame({"store": list("abc")[:store_count]}), how="cross")
    series["zone"] = np.where(series["store"] == "c", rng.choice(["north", "south"]), "north")
    series["today"] = (series["list_price"] * rng.uniform(0.96, 1.04, len(series))).round(2)
    series["cost"] = (series["list_price"] * rng.uniform(0.45, 0.7, len(series))).round(2)
    series["base_units"] = rng.lognormal(7, 0.7, len(series))
    series["slope"], series["nesting"] = -rng.uniform(2.5, 4.5, len(series)), rng.uniform(0, 0.5)
    if rng.random() < 0.3:
        series["competitor"] = (series["list_price"] * rng.uniform(0.97, 1.03, len(series))).round(
            2
        )
        rules["competitor_ratio"] = [0.85, 1.12]
    return Category(series, rules | _generate_joint_rules(products, rng))


def _generate_joint_rules(products, rng):
    names, prices = products["product"].tolist(), products["list_price"].to_numpy()
    rules = {"gaps": [], "baskets": [], "linear": [], "targets": []}
    for _ in range(rng.integers(0, 4)):
        i, j = rng.choice(len(names), 2, replace=False)
        ratio = round(prices[i] / prices[j] * rng.uniform(0.9, 1.08), 2)
        band = {"max_ratio": ratio * 1.15} if rng.random() < 0.3 else {}
        rules["gaps"].append({"dearer": names[i], "cheaper": names[j], "ratio": ratio, **band})
    if rng.random() < 0.4:
        rules["baskets"].append({"weights": names, "max_rise": rng.uniform(-0.02, 0.04)})
    if rng.random() < 0.2:
        weights = dict(zip(names, (1, 1, -1), strict=False))
        rules["linear"].append({"weights": weights, "at_least": prices[:3] @ [1, 1, -1]})
    targets = [
        {"metric": "price_index", "at_most": rng.uniform(0.98, 1.03)},
        {"metric": "margin_rate", "at_least": rng.uniform(0.4, 0.47)},
        {"metric": "revenue", "at_least": rng.uniform(0.97, 1.05)},
        {"metric": "units", "at_least": rng.uniform(0.95, 1.08), "group": products["group"][0]},
    ]
    chosen = rng.choice(len(targets), rng.choice(3, p=[0.45, 0.4, 0.15]), replace=False)
    return rules | {"targets": [targets[index] for index in chosen]}


class ReferenceProblem:
    """A category's rules and fitted demand, for prices of shape (points, series)."""

    def __init__(self, category):
        self.series, self.rules = category
        self.demand = self.objective_costs = None
        self.current, self.cost = self.series["today"].to_numpy(), self.series["cost"].to_numpy()
        families = self.series.get("family", self.series["product"])
        keys = families.where(families != "", self.series["product"]) + self.series["zone"]
        self.variable_index = pd.factorize(keys)[0]
        change, band = self.rules["max_change"], self.rules.get("competitor_ratio", [0, np.inf])
        competitor = np.asarray(self.series.get("competitor", 1.0))
        floors = self.current * (1 - change), self.cost / (1 - self.rules["min_margin"])
        self.lower = np.maximum(np.maximum(*floors), band[0] * competitor)
        self.upper = np.minimum(self.current * (1 + change), band[1] * competitor)
        self._matrix, self._rhs = self._build_rows()
        groups = self.series["group"].to_numpy()
        self._scopes = [groups == target.get("group", groups) for target in self.rules["targets"]]

    def is_polytope_feasible(self):
        """Return whether unrounded prices can satisfy every rule but the targets."""
        membership = np.eye(self.variable_index.max() + 1)[self.variable_index]
        matrix = np.vstack([self._matrix @ membership, membership, -membership])
        return linprog(0 * matrix[0], matrix, np.r_[self._rhs, self.upper, -self.lower]).success

    def predict_units(self, prices):
        demand = self.demand
        attraction = demand.reference_units * (prices / demand.reference_prices) ** demand.slopes
        same_nest = demand.nest_index[:, None] == demand.nest_index
        index = (attraction @ same_nest) / (demand.reference_units @ same_nest)
        return attraction * index**-demand.nesting

    def compute_profit(self, prices):
        return ((prices - self.objective_costs) * self.predict_units(prices)).sum(axis=-1)

    def compute_slacks(self, prices):
        """Return the slack of each joint rule and target, of shape (points, constraints)."""
        units, base_units = self.predict_units(prices), self.predict_units(self.current)
        slacks = [self._rhs - prices @ self._matrix.T]
        for target, scope in zip(self.rules["targets"], self._scopes, strict=True):
            numerator, denominator = {
                "price_index": (base_units * prices, base_units * self.current),
                "margin_rate": (units * (prices - self.cost), units * prices),
                "revenue": (units * prices, base_units * self.current),
                "units": (units, base_units),
            }[target["metric"]]
            value = ((numerator @ scope) / (denominator @ scope))[:, None]
            slacks.append(
                value - target["at_least"] if "at_least" in target else target["at_most"] - value
            )
        return np.hstack(slacks)

    def is_feasible(self, prices):
        """Return whether one vector of prices satisfies every rule."""
        is_shared = pd.Series(prices).groupby(self.variable_index).nunique().max() == 1
        is_on_grid = np.isin((prices % 1).round(9), self.rules.get("endings", np.arange(1e4) / 1e4))
        is_bounded = (prices >= self.lower - TOLERANCE) & (prices <= self.upper + TOLERANCE)
        has_slack = (self.compute_slacks(prices[None]) >= -TOLERANCE).all()
        return bool(is_shared and is_on_grid.all() and is_bounded.all() and has_slack)

    def find_best_profit(self, rng):
        """Return the best profit by enumeration or multi-start SLSQP, or None if none is found."""
        lower = pd.Series(self.lower).groupby(self.variable_index).max().to_numpy()
        upper = pd.Series(self.upper).groupby(self.variable_index).min().to_numpy()
        if "endings" in self.rules:
            grid = np.add.outer(np.arange(20), self.rules["endings"]).ravel().round(2)
            options = [
                grid[(grid >= a - 1e-12) & (grid <= b + 1e-12)]
                for a, b in zip(lower, upper, strict=True)
            ]
            if not 0 < np.prod([float(len(x)) for x in options]) <= MAX_COMBINATIONS:
                return None
            points = np.array(list(product(*options)))
        else:
            points = np.array(
                [self._run_slsqp(rng.uniform(lower, upper), lower, upper) for _ in range(4)]
            )
        prices = points[:, self.variable_index]
        prices = prices[(self.compute_slacks(prices) >= -TOLERANCE).all(axis=1)]
        return self.compute_profit(prices).max() if len(prices) else None

    def _run_slsqp(self, start, lower, upper):
        index, scale = self.variable_index, self.compute_profit(self.current)
        return minimize(
            lambda point: -self.compute_profit(point[index]) / scale,
            start,
            method="SLSQP",
            bounds=np.c_[lower, upper],
            constraints={
                "type": "ineq",
                "fun": lambda x: self.compute_slacks(x[None, index])[0] - 1e-8,
            },
            options={"ftol": 1e-10, "maxiter": 40},
        ).x

    def _build_rows(self):
        rows, rhs = [np.zeros(len(self.series))], [1.0]
        for _, store in self.series.groupby("store"):
            axes = dict(zip(store["product"], np.eye(len(self.series))[store.index], strict=True))
            pairs = []
            for gap in self.rules["gaps"]:
                dearer, cheaper = axes[gap["dearer"]], axes[gap["cheaper"]]
                pairs += [
                    (gap["ratio"] * cheaper - dearer, 0),
                    (dearer - gap.get("max_ratio", 99) * cheaper, 0),
                ]
            for basket in self.rules["baskets"]:
                total = sum(axes[name] for name in basket["weights"])
                pairs.append((total, total @ self.current * (1 + basket["max_rise"])))
            for rule in self.rules["linear"]:
                pairs.append(
                    (-sum(w * axes[name] for name, w in rule["weights"].items()), -rule["at_least"])
                )
            for _, packs in store.query("brand != ''").groupby("group") if "brand" in store else ():
                for (small, smaller), (large, larger) in pairwise(packs.groupby("size")["product"]):
                    limit = (1 - self.rules["size_discount"]) * large / small
                    pairs += [(axes[a] - limit * axes[b], 0) for a, b in product(larger, smaller)]
            rows, rhs = rows + [pair[0] for pair in pairs], rhs + [pair[1] for pair in pairs]
        return np.array(rows), np.array(rhs)


def generate_solvable_category(seed):
    """Return a fit, its reference problem and best profit. Two in three have price endings."""
    rng = np.random.default_rng(seed)
    while True:
        category = generate_category(rng, has_grid=seed % 3 > 0)
        reference = ReferenceProblem(category)
        if not reference.is_polytope_feasible():
            continue
        fit = fit_category(simulate_history(category.series, rng))
        reference.demand = predict_demand(fit, reference.current).demand
        reference.objective_costs = reference.cost * compute_promotion_cost_factors(fit)
        if (best_profit := reference.find_best_profit(rng)) is not None:
            return fit, reference, best_profit
