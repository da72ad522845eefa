import numpy as np
import pytest
from scipy import stats

from pricing.numerics.lift import estimate_lift


def test_large_arms_match_the_delta_method_for_two_conversion_rates():
    is_control = np.arange(110_000) < 10_000
    outcome = np.r_[np.arange(10_000) < 200, np.arange(100_000) < 6000].astype(float)
    lift = estimate_lift(outcome, np.ones(len(outcome)), is_control)
    expected = stats.contingency.relative_risk(6000, 100_000, 200, 10_000)
    assert lift.estimate == pytest.approx(expected.relative_risk - 1)
    assert np.add(lift[1:], 1) == pytest.approx(expected.confidence_interval(), rel=1e-3)


def test_small_arms_of_equal_clusters_match_the_pooled_t_test():
    outcome = 1000 + np.array([1.0, -2, 4, 0, 3, 2, -1, 5])
    is_control = np.arange(8) < 3
    lift = estimate_lift(outcome, np.ones(8), is_control)
    expected = stats.ttest_ind(outcome[~is_control], outcome[is_control]).confidence_interval()
    assert 1000 * np.array(lift[1:]) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("size_spread", [0.3, 1.5])
def test_intervals_cover_with_few_unequal_clusters(size_spread):
    rng, is_control, covers = np.random.default_rng(0), np.arange(20) < 3, []
    for _ in range(600):
        exposure = rng.lognormal(0, size_spread, 20)
        outcome = exposure * np.where(is_control, 1, 1.05) * rng.lognormal(0, 0.1, 20)
        lift = estimate_lift(outcome, exposure, is_control)
        covers.append(lift.low < 0.05 < lift.high)
    assert np.mean(covers) > 0.92


def test_degenerate_arms_give_no_interval():
    ones, is_control = np.ones(2), np.array([True, False])
    assert estimate_lift(np.array([1.0, 2.0]), ones, is_control) == (1, -1, np.inf)
    assert np.isnan(estimate_lift(np.array([0.0, 2.0]), ones, is_control)).all()
