"""The options of `recommend` that concern prices."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from pricing.bandits.policies.linear import resolve_policy
from pricing.common.validation import check_integer
from pricing.estimation.options import FitOptions, Workers
from pricing.pricers.single.policies import DEFAULT_POLICY, PRICE_POLICIES
from pricing.recommendation.experiment import DEFAULT_TEST_BUDGET
from pricing.rules import Rules, resolve_rules
from pricing.rules.base import check_fraction
from pricing.sales.options import ReadOptions, check_choice

OBJECTIVES = ("profit", "revenue")


class RecommendationOptions(NamedTuple):
    """`pricing.recommend` describes each option."""

    rules: Rules = None
    margin: float | None = None
    tax: float = 0.0
    objective: str = "profit"
    policy: Any = None
    seed: int = 0
    plan: Any = None
    same_price: bool = False
    min_change: float = 0.0
    max_changes: int | None = None
    holdout: float = 0.0
    test_budget: float = DEFAULT_TEST_BUDGET
    clear_by: Any = None

    def validate(self) -> Self:
        """Return the options with the rules read, so that a mistake shows before a long fit.

        The policy becomes an object, or None for the default: the optimum with designed tests.
        """
        check_choice("objective", self.objective, OBJECTIVES)
        is_default = self.policy is None or self.policy == DEFAULT_POLICY
        cap, margin = self.max_changes, self.margin
        return self._replace(
            rules=resolve_rules(self.rules),
            margin=None if margin is None else check_fraction("margin", margin, 0, 1),
            tax=check_fraction("tax", self.tax, 0, 1),
            policy=None if is_default else resolve_policy(self.policy, PRICE_POLICIES),
            seed=check_integer("seed", self.seed),
            min_change=check_fraction("min_change", self.min_change, 0, 1),
            max_changes=None if cap is None else check_integer("max_changes", cap),
            holdout=check_fraction("holdout", self.holdout, 0, 1),
            test_budget=check_fraction("test_budget", self.test_budget, 0, 0.2),
        )


KEYWORDS = (*RecommendationOptions._fields, "demand", "season", "trend", "jobs", "cluster")
"""The keywords of `pricing.recommend` that concern pricing and fitting."""


def parse_keywords(
    keywords: Mapping[str, Any],
) -> tuple[ReadOptions, FitOptions, RecommendationOptions]:
    """Sort `KEYWORDS` and the reading options by the stage that uses them."""

    def select(names: Iterable[str]) -> dict[str, Any]:
        return {name: keywords[name] for name in names if name in keywords}

    return (
        ReadOptions.from_keywords(select(x for x in keywords if x not in KEYWORDS), KEYWORDS),
        FitOptions(**select(FitOptions._fields), workers=Workers(**select(Workers._fields))),
        RecommendationOptions(**select(RecommendationOptions._fields)),
    )
