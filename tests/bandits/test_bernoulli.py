import math

import numpy as np
import pytest
from scipy import integrate, special

from pricing import ROFUL, UCB, BernoulliBandit, Gittins, LinTS, Thompson, gittins_index
from pricing.bandits.posteriors.best_arm import (
    compute_probability_best,
    compute_probability_near_best,
)


def compute_index_by_value_iteration(alpha, beta, discount, depth):
    """Katehakis and Veinott: the value of a process that may restart from its first state."""
    successes, failures = np.indices((depth + 1, depth + 1))
    means = (alpha + successes) / (alpha + beta + successes + failures)
    values, inner = means / (1 - discount), means[:-1, :-1]
    for _ in range(math.ceil(20 / (1 - discount))):
        continuation = inner + discount * (inner * values[1:, :-1] + (1 - inner) * values[:-1, 1:])
        values = np.maximum(values, continuation[0, 0])
        values[:-1, :-1] = np.maximum(continuation, continuation[0, 0])
    return (1 - discount) * values[0, 0]


@pytest.mark.parametrize(("discount", "depth"), [(0.0, 2), (0.5, 30), (0.9, 100), (0.96, 200)])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (2, 7), (0.5, 0.3), (40, 3), (5, 96)])
def test_gittins_indices_match_value_iteration(alpha, beta, discount, depth):
    expected = compute_index_by_value_iteration(alpha, beta, discount, depth)
    assert gittins_index(alpha, beta, discount) == pytest.approx(expected, abs=2e-6)


def test_gittins_policy_selects_the_highest_index():
    rng, rates = np.random.default_rng(0), [[0.3, 0.5, 0.45], [0.6, 0.2, 0.55]]
    bandit = BernoulliBandit(3, Gittins(0.9), prior=[[1, 1], [1, 1], [2, 3]], contexts=2)
    for context in rng.integers(2, size=400):
        indices = [gittins_index(*pair, 0.9) for pair in np.transpose(bandit.posterior(context))]
        arm = bandit.choose(context)
        assert arm == np.argmax(indices)
        arm = arm if rng.random() < 0.8 else rng.integers(3)
        bandit.observe(arm, rng.random() < rates[context][arm], context)


def test_ucb_matches_its_formula_in_each_context():
    rng, rates = np.random.default_rng(1), np.array([[0.2, 0.5, 0.7], [0.6, 0.3, 0.1]])
    bandit = BernoulliBandit(3, UCB(failure=0.1), contexts=2, horizon=600)
    pulls, successes = np.zeros((2, 3)), np.zeros((2, 3))
    for context in rng.integers(2, size=600):
        arm = bandit.choose(context)
        if pulls[context].all():
            bonus = np.sqrt(math.log(2 * 600 * 3 * 2 / 0.1) / (2 * pulls[context]))
            assert arm == np.argmax(successes[context] / pulls[context] + bonus)
        else:
            assert arm == np.argmin(pulls[context])
        reward = int(rng.random() < rates[context, arm])
        bandit.observe(arm, reward, context)
        pulls[context, arm] += 1
        successes[context, arm] += reward


def integrate_probability_second_is_best(a, b, c, d, margin=1.0):
    def evaluate_integrand(quantile):
        return special.betainc(a, b, min(margin * special.betaincinv(c, d, quantile), 1))

    return integrate.quad(evaluate_integrand, 0, 1, epsabs=1e-7, limit=200)[0]


def compute_majority_probability(probability):
    return probability**3 + 3 * probability**2 * (1 - probability)


@pytest.mark.parametrize(
    ("policy", "probability"),
    [
        (Thompson(), integrate_probability_second_is_best(2, 4, 1.5, 1)),
        (Thompson(epsilon=2), integrate_probability_second_is_best(2, 6, 3.5, 1)),
        (
            Thompson(draws=3),
            compute_majority_probability(integrate_probability_second_is_best(2, 4, 1.5, 1)),
        ),
    ],
)
def test_thompson_selection_frequency_matches_the_posterior(policy, probability):
    bandit = BernoulliBandit(2, policy, prior=[[2, 3], [0.5, 1]], contexts=2, seed=0)
    bandit.observe(0, 0, context=1)
    bandit.observe(1, 1, context=1)
    bandit.observe(0, 1, context=0)
    assert np.mean([bandit.choose(1) for _ in range(10_000)]) == pytest.approx(
        probability, abs=0.012
    )


@pytest.mark.parametrize(
    "parameters",
    [(1, 1, 2, 1), (41, 961, 51, 951), (1, 1, 4e5, 6e5), (0.1, 0.2, 0.5, 0.5), (3, 1e6, 1, 2e5)],
)
def test_probability_best_matches_numerical_integration(parameters):
    alpha, beta = np.array(parameters[::2], float), np.array(parameters[1::2], float)
    probability = integrate_probability_second_is_best(*parameters)
    assert compute_probability_best(alpha, beta) == pytest.approx(
        [1 - probability, probability], abs=1e-4
    )
    near_best = integrate_probability_second_is_best(*parameters, margin=1.01)
    assert compute_probability_near_best(alpha, beta, 1, 0.01) == pytest.approx(near_best, abs=1e-3)


def test_probability_best_with_many_arms():
    # The largest of Beta(a, 1) draws is arm i's with a probability in proportion to a[i].
    for alpha in (np.arange(1.0, 301.0), np.array([1e-4, 3e-4, 3e-4]), np.array([1e6, 2e6, 1])):
        probabilities = compute_probability_best(alpha, np.ones_like(alpha))
        assert probabilities == pytest.approx(alpha / alpha.sum(), abs=1e-6)
    assert BernoulliBandit(10_000).probability_best() == pytest.approx(np.full(10_000, 1e-4))
    rng = np.random.default_rng(2)
    alpha, beta = rng.uniform(1, 30, size=(2, 20))
    winners = rng.beta(alpha, beta, size=(200_000, 20)).argmax(axis=1)
    frequencies = np.bincount(winners, minlength=20) / len(winners)
    assert compute_probability_best(alpha, beta) == pytest.approx(frequencies, abs=0.004)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda bandit: bandit.observe(0, 0.5, 0), "0 or 1"),
        (lambda bandit: bandit.observe(0, 2, 0), "0 or 1"),
        (lambda bandit: bandit.observe(0, math.nan, 0), "finite"),
        (lambda bandit: bandit.observe(2, 1, 0), "arm must be between"),
        (lambda bandit: bandit.observe(0, 1), "needs a context"),
        (lambda bandit: bandit.choose(-1), "context must be between"),
        (lambda bandit: BernoulliBandit(0), "arms must be between"),
        (lambda bandit: BernoulliBandit(2, prior=(0, 1)), "alpha and beta"),
        (lambda bandit: BernoulliBandit(2, prior=[[1, 1]] * 3), "shape"),
        (lambda bandit: BernoulliBandit(2, prior=[[1, 1], [1]]), "equal length"),
        (lambda bandit: BernoulliBandit(2, "ucb"), "horizon"),
        (lambda bandit: BernoulliBandit(2, LinTS()), "LinTS does not support"),
        (lambda bandit: BernoulliBandit(2, ROFUL(max)), "ROFUL does not support"),
        (lambda bandit: Gittins(1.0), "discount"),
    ],
)
def test_invalid_input_raises_and_preserves_state(invalid_call, message):
    bandit = BernoulliBandit(2, contexts=2)
    with pytest.raises(ValueError, match=message):
        invalid_call(bandit)
    assert np.all(np.array(bandit.posterior(0)) == 1)
