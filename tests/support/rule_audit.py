"""Which rules some prices break, read straight from the entries of a rules file.

It owes nothing to `pricing.retail.rules`, so that it can check it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from solvers.arrays import BoolArray, FloatArray

SLACK = 1e-11  # As a share of the price.


def find_violations(
    rules: Mapping[str, Any],
    names: Sequence[str],
    prices: FloatArray,
    cost: Any = 0.0,
    before: Any = np.nan,
) -> BoolArray:
    """Whether each row of prices breaks a rule. Changes are from the rows of `before`."""
    now, cost, before = (
        dict(zip(names, np.broadcast_to(table, prices.shape).T, strict=True))
        for table in (prices, cost, before)
    )
    breaches = [~np.isfinite(prices).all(axis=1), *_check_joint_rules(rules, now, before)]
    for name in names:
        own = {**rules, **rules.get("products", {}).get(name, {})}
        breaches += _check_product_rules(own, now[name], cost[name], before[name])
    return np.any(breaches, axis=0)


def _check_product_rules(
    rules: Mapping[str, Any], price: FloatArray, cost: FloatArray, before: FloatArray
) -> Iterator[BoolArray]:
    yield _is_above_limit(rules.get("min", 0.0), price) | _is_above_limit(
        price, rules.get("max", np.inf)
    )
    if "min_margin" in rules:
        yield _is_above_limit(cost, price * (1 - rules["min_margin"]))
    if "max_change" in rules:
        yield _is_above_limit(price, before * (1 + rules["max_change"]))
        yield _is_above_limit(before * (1 - rules["max_change"]), price)
    if rules.get("frozen"):
        yield np.abs(price - before) > 0
    elif "ladder" in rules:
        yield ~np.isin(price, rules["ladder"])
    elif "endings" in rules:
        yield (price != price.round(2)) | ~np.isin((price % 1).round(2), rules["endings"])
    elif "currency_unit" in rules:
        yield price != ((price / rules["currency_unit"]).round() * rules["currency_unit"]).round(9)


def _check_joint_rules(
    rules: Mapping[str, Any], now: Mapping[str, FloatArray], before: Mapping[str, FloatArray]
) -> Iterator[BoolArray]:
    for gap in rules.get("gaps", ()):
        dearer, cheaper = now[gap["dearer"]], now[gap["cheaper"]]
        yield _is_above_limit(gap.get("ratio", 1.0) * cheaper + gap.get("amount", 0.0), dearer)
        yield _is_above_limit(dearer, gap.get("max_ratio", np.inf) * cheaper)
        yield _is_above_limit(dearer, cheaper + gap.get("max_amount", np.inf))
    for basket in rules.get("baskets", ()):
        total, earlier = (
            _compute_weighted_sum(basket["weights"], prices) for prices in (now, before)
        )
        yield _is_above_limit(total, basket.get("cap", np.inf))
        yield _is_above_limit(total, earlier * (1 + basket.get("max_rise", np.inf)))
    for rule in rules.get("linear", ()):
        total = _compute_weighted_sum(rule["weights"], now)
        slack = SLACK * sum(abs(weight) * now[name] for name, weight in rule["weights"].items())
        yield total > rule.get("at_most", np.inf) + slack
        yield total < rule.get("at_least", -np.inf) - slack


def _compute_weighted_sum(weights: Any, prices: Mapping[str, FloatArray]) -> FloatArray:
    weights = weights if isinstance(weights, Mapping) else dict.fromkeys(weights, 1.0)
    return np.sum([weight * prices[name] for name, weight in weights.items()], axis=0)


def _is_above_limit(amount: Any, limit: Any) -> BoolArray:
    return np.asarray(amount * (1 - SLACK) > limit)
