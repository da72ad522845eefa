"""Business rules, and the one path from them to bounds, grids and rounded prices.

    rule_set = RuleSet(rules, products, stores, unit=0.01)   # which rules apply to each series
    feasible_set = FeasibleSet(rule_set, current, cost)      # bounds, polytopes and conflicts

`rounding` rounds an assortment's prices for a quadratic objective. `sparse`, `propagation`,
`sparse_search` and `enumeration` do the same for a catalogue and any objective. Both use `kernels`.
Those modules and `config`, the schema of the rules file, are not imported here: numba and pydantic
load slowly.
"""

from pricing.rules.base import Rule, RuleClash
from pricing.rules.bounds import PriceBound, build_range_bounds
from pricing.rules.category import SizeDiscount, Target
from pricing.rules.components import ConstraintComponent
from pricing.rules.conversion import Rules, resolve_rules, rule_from_json
from pricing.rules.feasible_set import FeasibleSet
from pricing.rules.grids import Grid
from pricing.rules.joint import BasketCap, Gap, LinearRule
from pricing.rules.product import (
    ProductConstraints,
    build_independent_constraints,
    build_product_constraints,
)
from pricing.rules.rule_set import RuleSet
from pricing.rules.single import (
    Ceiling,
    CompetitorRatio,
    CurrencyUnit,
    Endings,
    Floor,
    Frozen,
    Ladder,
    MaxChange,
    MinMargin,
)

__all__ = [
    "BasketCap",
    "Ceiling",
    "CompetitorRatio",
    "ConstraintComponent",
    "CurrencyUnit",
    "Endings",
    "FeasibleSet",
    "Floor",
    "Frozen",
    "Gap",
    "Grid",
    "Ladder",
    "LinearRule",
    "MaxChange",
    "MinMargin",
    "PriceBound",
    "ProductConstraints",
    "Rule",
    "RuleClash",
    "RuleSet",
    "Rules",
    "SizeDiscount",
    "Target",
    "build_independent_constraints",
    "build_product_constraints",
    "build_range_bounds",
    "resolve_rules",
    "rule_from_json",
]
