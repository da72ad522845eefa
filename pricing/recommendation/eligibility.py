"""In which directions each series' price may move, given the evidence about its demand."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pricing.estimation.fitting import DemandFit
from solvers.arrays import BoolArray, FloatArray, IntArray

# Tests cannot resolve an elasticity that larger price variation than this has left unclear.
MAX_TESTABLE_VARIATION = 0.1
# A test is worth its cost only while demand might still be at least this elastic.
MAX_TESTABLE_ELASTICITY = -2.0
MIN_OWN_PRECISION = 4.0
ANCHOR_PERIODS, ANCHOR_LOG_RANGE = 26, 0.1


class PricingEligibility(IntEnum):
    """From the least restricted to the most.

    From `UNCLEAR` on, a price moves only to obey a rule, except that an `INELASTIC` one may be
    cut. From `NO_REGULAR_PRICE` on, it never moves.
    """

    MEASURED = 0
    BORROWED = 1
    TESTED = 2
    UNCLEAR = 3
    INELASTIC = 4
    WRONG_SIGNED = 5
    NO_SALES = 6
    NO_COST = 7
    NO_REGULAR_PRICE = 8
    HOLDOUT = 9
    DISCONTINUED = 10
    INVALID_DATA = 11


class AllowedMoves(NamedTuple):
    """Whether the optimiser may raise or cut each price, and whether a test may offset it."""

    can_raise: BoolArray
    can_cut: BoolArray
    testable: BoolArray


def classify_eligibility(
    fit: DemandFit,
    *,
    has_cost: BoolArray,
    has_ceiling: BoolArray,
    in_holdout: BoolArray,
    explores: bool,
) -> IntArray:
    """Return each series' `PricingEligibility`. `explores` says whether price tests are run."""
    catalogue, sales, elasticities = fit.history.catalogue, fit.history.sales, fit.elasticities
    is_testable = (elasticities.variation < MAX_TESTABLE_VARIATION) & (
        elasticities.low < MAX_TESTABLE_ELASTICITY
    )
    may_be_elastic = (elasticities.low <= -1) | has_ceiling
    # Until tests have been run, the pooled slope may be confounded for all series at once.
    rests_on_confounded_peers = (fit.posterior.own_precision < MIN_OWN_PRECISION) & (
        fit.model.specification.first_stage is None
    )
    conditions = {
        PricingEligibility.INVALID_DATA: np.array(list(map(bool, catalogue.hold_reason))),
        PricingEligibility.DISCONTINUED: catalogue.discontinued,
        PricingEligibility.HOLDOUT: in_holdout,
        PricingEligibility.NO_REGULAR_PRICE: catalogue.always_promoted,
        PricingEligibility.NO_COST: ~has_cost,
        PricingEligibility.NO_SALES: sales.series.sum(sales.units) == 0,
        PricingEligibility.WRONG_SIGNED: elasticities.wrong_signed,
        PricingEligibility.TESTED: elasticities.unclear & is_testable & explores,
        PricingEligibility.UNCLEAR: elasticities.unclear & may_be_elastic,
        PricingEligibility.INELASTIC: (elasticities.current > -1) & ~has_ceiling,
        PricingEligibility.BORROWED: elasticities.borrowed | rests_on_confounded_peers,
    }
    eligibility = np.select(
        list(conditions.values()), list(conditions), PricingEligibility.MEASURED
    )
    return eligibility.astype(np.int64)


def get_allowed_moves(eligibility: IntArray) -> AllowedMoves:
    """Return the moves that each `PricingEligibility` allows, other than those a rule forces."""
    is_optimized = eligibility <= PricingEligibility.BORROWED
    return AllowedMoves(
        can_raise=is_optimized,
        can_cut=is_optimized | (eligibility == PricingEligibility.INELASTIC),
        testable=eligibility <= PricingEligibility.TESTED,
    )


def compute_test_anchors(fit: DemandFit) -> FloatArray:
    """Return the price around which to test each series whose optimum is unknown.

    It is the geometric mean of recent prices near the current one. Tests around the current
    price itself would accumulate into a random walk.
    """
    sales, current = fit.history.sales, fit.history.catalogue.current_price
    regular = sales.series.select(~sales.promo).take_last(sales.price[~sales.promo], ANCHOR_PERIODS)
    log_ratios = np.log(regular / current[:, None])
    is_near = np.abs(log_ratios) < ANCHOR_LOG_RANGE
    mean = np.where(is_near, log_ratios, 0).sum(axis=1) / np.maximum(is_near.sum(axis=1), 1)
    return np.asarray(current * np.exp(mean))
