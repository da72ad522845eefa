"""Estimates of an assortment's own-price, cross-price and covariate effects, with intervals."""

from collections.abc import Sequence
from typing import NamedTuple

from pricing.common.text import escape_control_characters
from pricing.demand.online import OnlineDemandModel
from pricing.demand.summary import Estimate, Estimates, summarize_model


class AssortmentEstimates(NamedTuple):
    """The fitted demand of an assortment. Print it for a table.

    Attributes:
        products: Each product's intercept, own-price slope and covariate effects.
        cross: `cross[a][b]` is the change in the units of a when the price of b rises by 1.
    """

    products: dict[str, Estimates]
    cross: dict[str, dict[str, Estimate]]

    def __str__(self) -> str:
        tables = []
        for name, own in self.products.items():
            others = {f"price of {other}": effect for other, effect in self.cross[name].items()}
            table = str(own._replace(effects=others | own.effects))
            tables.append("\n  ".join([escape_control_characters(name), *table.splitlines()]))
        return "\n".join(tables)


def summarize_assortment(
    models: Sequence[OnlineDemandModel],
    products: Sequence[str],
    covariates: Sequence[str],
    confidence: float,
) -> AssortmentEstimates:
    """Return the estimates of one model per product, with intervals at the level `confidence`."""
    estimates, covariate_count = AssortmentEstimates({}, {}), len(covariates)
    # A product may have a covariate's name, so the effects are keyed by index.
    indices = [str(index) for index in range(covariate_count + len(products) - 1)]
    for name, model in zip(products, models, strict=True):
        summary = summarize_model(model, indices, confidence)
        effects = list(summary.effects.values())
        covariate_effects = dict(zip(covariates, effects[:covariate_count], strict=True))
        estimates.products[name] = summary._replace(effects=covariate_effects)
        others = [other for other in products if other != name]
        estimates.cross[name] = dict(zip(others, effects[covariate_count:], strict=True))
    return estimates
