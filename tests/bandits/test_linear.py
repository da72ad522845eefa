import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pricing import (
    OFUL,
    ROFUL,
    UCB,
    Bandit,
    BernoulliBandit,
    ContextualBandit,
    EpsilonGreedy,
    FixedSplit,
    Greedy,
    LinTS,
    Logarithmic,
    Polytope,
    RootDimension,
    SelfNormalised,
    SievedGreedy,
    WorstCase,
    price_features,
)
from pricing.bandits.posteriors.gaussian import GaussianPosterior
from tests.support.reference_bandits import ReferenceBandit

RIDGE, NOISE = 0.7, 1.5
SQUARE = Polytope([[1, 1]], [2], lower=[0, 0], upper=[1, 1])
# A radius counts standard deviations, so the paper's rho is the radius times the noise.
REFERENCE_CASES = [
    (Greedy(), lambda reference, arms: reference.choose_greedy(arms)),
    (OFUL(2.0), lambda reference, arms: reference.choose_oful(arms, 2 * NOISE)),
    (SievedGreedy(0.5, 2.0), lambda reference, arms: reference.choose_sieved(arms, 2 * NOISE, 0.5)),
    (SievedGreedy(0.9, 4.0), lambda reference, arms: reference.choose_sieved(arms, 4 * NOISE, 0.9)),
    (SievedGreedy(0.0, 2.0), lambda reference, arms: reference.choose_greedy(arms)),
    (SievedGreedy(1.0, 2.0), lambda reference, arms: reference.choose_oful(arms, 2 * NOISE)),
    (
        ROFUL(lambda means, widths, generator: means + widths / 2, radius=2.0),
        lambda reference, arms: reference.choose_oful(arms, NOISE),
    ),
]


@pytest.mark.parametrize(("policy", "choose_reference"), REFERENCE_CASES)
@pytest.mark.parametrize("density", [1.0, 0.25])
def test_changing_arms_match_the_reference(policy, choose_reference, density):
    rng = np.random.default_rng(1)
    theta, reference, bandit = (
        rng.normal(size=9),
        ReferenceBandit(9, RIDGE),
        Bandit(9, policy, RIDGE, NOISE),
    )
    for count in [*rng.integers(1, 150, size=150), 2, 10_000]:
        arms = rng.normal(size=(count, 9)) * (rng.random((count, 9)) < density)
        choice = bandit.choose(arms)
        assert choice.index == choose_reference(reference, arms)
        assert np.array_equal(choice.action, arms[choice.index])
        reward = choice.action @ theta + NOISE * rng.normal()
        bandit.observe(choice.action, reward)
        reference.observe(choice.action, reward)


@pytest.mark.parametrize(("policy", "choose_reference"), REFERENCE_CASES)
@pytest.mark.parametrize("covariates", [0, 4])
def test_contextual_arms_match_the_reference_on_block_features(
    policy, choose_reference, covariates
):
    rng, size = np.random.default_rng(2), 5 * max(covariates, 1)
    theta, reference = rng.normal(size=size), ReferenceBandit(size, RIDGE)
    bandit = ContextualBandit(5, covariates, policy, RIDGE, NOISE)
    for index in range(200):
        context = rng.normal(size=covariates)
        arms = np.kron(np.eye(5), context if covariates else 1)
        arm = index if index < 5 else bandit.choose(context)  # Untried arms tie but for rounding.
        assert index < 5 or arm == choose_reference(reference, arms)
        reward = arms[arm] @ theta + NOISE * rng.normal()
        bandit.observe(arm, reward, context)
        reference.observe(arms[arm], reward)
    assert bandit.mean.ravel() == pytest.approx(reference.estimate)
    last = slice(-size // 5, None)
    assert bandit.covariance[-1] == pytest.approx(NOISE**2 * np.linalg.inv(reference.V)[last, last])


def test_overlapping_sparse_actions_keep_the_posterior_exact():
    rng, reference, bandit = np.random.default_rng(3), ReferenceBandit(30), Bandit(30, OFUL(2.0))
    for _ in range(60):
        action, start = np.zeros(30), rng.integers(28)
        action[start : start + 3] = rng.normal(size=3)
        reward = rng.normal()
        bandit.observe(action, reward)
        reference.observe(action, reward)
        assert bandit.mean == pytest.approx(reference.estimate)
        arms = rng.normal(size=(4, 30)) * (rng.random((4, 30)) < 0.1)
        assert bandit.choose(arms).index == reference.choose_oful(arms, 2.0)


@pytest.mark.parametrize(
    ("inflation", "factor"),
    [
        (1.0, 1.0),
        (RootDimension(), math.sqrt(4)),
        ("logarithmic", math.sqrt(1 + math.log(13))),
        (WorstCase(0.5), (math.sqrt(4 * math.log(1 + 12**2)) + math.sqrt(4)) / 2),
    ],
)
def test_lints_selection_frequency_matches_the_posterior(inflation, factor):
    rng, reference = np.random.default_rng(4), ReferenceBandit(4)
    linear = Bandit(4, LinTS(inflation), noise=NOISE, seed=0)
    contextual = ContextualBandit(2, 2, LinTS(inflation), noise=NOISE, seed=0)
    for index in range(12):
        context, arm = rng.normal(size=2) + 1, index % 2
        action, reward = np.kron(np.eye(2), context)[arm], arm * context.sum()
        reference.observe(action, reward)
        linear.observe(action, reward)
        contextual.observe(arm, reward, context)
    arms = np.kron(np.eye(2), [1.0, 0.5])
    gap = arms[1:] - arms[:1]
    score = (gap @ reference.estimate / (factor * NOISE * reference.compute_norms(gap)))[0]
    probability = pytest.approx(0.5 * math.erfc(-score / math.sqrt(2)), abs=0.015)
    assert np.mean([linear.choose(arms).index for _ in range(10_000)]) == probability
    assert np.mean([contextual.choose([1.0, 0.5]) for _ in range(10_000)]) == probability


def test_radius_schedules_match_their_formulas():
    rng, reference, posterior = (
        np.random.default_rng(5),
        ReferenceBandit(3, RIDGE),
        GaussianPosterior.from_prior(3, RIDGE, 1),
    )
    for action in rng.normal(size=(50, 3)):
        posterior.add_reward(action, 0.0)
        reference.observe(action, 0.0)
    expected = math.sqrt(math.log(np.linalg.det(reference.V) / RIDGE**3 / 0.1**2)) + 2
    assert SelfNormalised(failure=0.1, norm=2).evaluate_radius(posterior) == pytest.approx(expected)
    assert Logarithmic(2).evaluate_radius(posterior) == pytest.approx(
        2 * math.sqrt(1 + math.log(51))
    )


@pytest.mark.parametrize(
    ("policy", "exploration_rate"),
    [
        (EpsilonGreedy(0.4), 0.4),
        (EpsilonGreedy(0.8, decay=0.5), 0.8 / math.sqrt(4)),
        (FixedSplit(), 1.0),
        (FixedSplit(rounds=4), 1.0),
        (FixedSplit(rounds=3), 0.0),
    ],
)
def test_random_exploration_is_uniform_at_the_configured_rate(policy, exploration_rate):
    bandit = ContextualBandit(4, policy=policy, seed=0)
    for _ in range(3):
        bandit.observe(2, 1.0)
    frequencies = np.bincount([bandit.choose() for _ in range(10_000)], minlength=4) / 10_000
    assert frequencies == pytest.approx(
        exploration_rate / 4 + (1 - exploration_rate) * np.eye(4)[2], abs=0.015
    )


def test_roful_is_deterministic_for_a_seed():
    def collect_choices(seed):
        policy = ROFUL(lambda means, widths, generator: means + widths * generator.random(5))
        bandit = ContextualBandit(5, policy=policy, seed=seed)
        return [bandit.choose() for _ in range(50)]

    assert collect_choices(1) == collect_choices(1) != collect_choices(2)
    assert set(collect_choices(1)) == set(range(5))


def test_price_features_recover_demand_from_revenue():
    assert price_features(3, [2, -1]).tolist() == [3, 9, 6, -3]
    assert price_features([2, 4], [5], cost=1).tolist() == [[1, 2, 5], [3, 12, 15]]
    rng, menu = np.random.default_rng(7), np.arange(2.0, 13.0)
    bandit = Bandit(3, "lints", ridge=0.1, noise=70, seed=0)
    for temperature in rng.normal(size=3000):
        choice = bandit.choose(price_features(menu, [temperature]))
        price = menu[choice.index]
        bandit.observe(
            choice.action, price * (100 - 8 * price + 8 * temperature + 10 * rng.normal())
        )
    assert bandit.mean == pytest.approx([100, -8, 8], rel=0.1)


def test_concurrent_threads_record_every_observation():
    linear, contextual, bernoulli = Bandit(1), ContextualBandit(1), BernoulliBandit(1)

    def run_rounds(_):
        for _ in range(1500):
            linear.observe(linear.choose([[1.0]]).action, 1.0)
            contextual.observe(contextual.choose(), 1.0)
            bernoulli.observe(bernoulli.choose(), 1)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(run_rounds, range(4)))
    finally:
        sys.setswitchinterval(interval)
    counts = (
        1 / linear.covariance.item(),
        1 / contextual.covariance.item(),
        bernoulli.posterior()[0].item(),
    )
    assert counts == pytest.approx([6001] * 3)


@pytest.mark.parametrize("policy", ["greedy", "lints"])
def test_large_array_gives_the_same_choices_and_errors_as_a_list(policy):
    rng = np.random.default_rng(8)
    arms, (large, listed) = rng.normal(size=(4000, 3)), (Bandit(3, policy, seed=0) for _ in "ab")
    for invalid in (np.nan, np.inf, -np.inf):
        with pytest.raises(ValueError, match=r"arms\[4000, 1\] must be finite"):
            large.choose(np.vstack([arms, [0, invalid, 0]]))
    for reward in rng.normal(size=20):
        choice = large.choose(arms)
        assert choice.index == listed.choose(arms.tolist()).index
        for bandit in (large, listed):
            bandit.observe(choice.action, reward)


def test_choice_is_independent_of_memory_layout():
    bandit, arms = Bandit(2, "greedy"), np.array([[0, 1], [3, 1], [1, 5]])
    bandit.observe((1, 0), 1)
    read_only = arms.astype(float)
    read_only.flags.writeable = False
    strided = np.repeat(read_only, 2, axis=1)[:, ::2]
    for layout in (
        arms,
        arms.tolist(),
        read_only,
        np.asfortranarray(read_only),
        strided,
        arms.astype(">f8"),
    ):
        assert bandit.choose(layout).index == 1


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda linear, contextual: linear.choose([]), "no arms"),
        (lambda linear, contextual: linear.choose(np.empty((0, 2))), "no arms"),
        (lambda linear, contextual: linear.choose([[1, 2], [3]]), "equal length"),
        (
            lambda linear, contextual: linear.choose([[1, 2], [3, np.nan]]),
            r"arms\[1, 1\] must be finite",
        ),
        (lambda linear, contextual: linear.choose([1, 2]), "shape"),
        (lambda linear, contextual: linear.observe([1, np.inf], 1), "finite"),
        (lambda linear, contextual: linear.observe([1, 1e200], 1), "between"),
        (lambda linear, contextual: linear.observe([1, 2], np.nan), "reward must be finite"),
        (lambda linear, contextual: contextual.choose(), "needs a context"),
        (lambda linear, contextual: contextual.choose([1, 2, 3]), "shape"),
        (
            lambda linear, contextual: contextual.observe(3, 1, [1, 2]),
            "arm must be between 0 and 2",
        ),
        (lambda linear, contextual: contextual.observe(0, 1, [1, None]), "finite"),
        (lambda linear, contextual: ContextualBandit(0), "arms must be between"),
        (lambda linear, contextual: ContextualBandit(10**6, 1000), "limit"),
        (lambda linear, contextual: Bandit(2, UCB()), "UCB does not support"),
        (
            lambda linear, contextual: Bandit(2, "split").choose(SQUARE),
            "FixedSplit does not support",
        ),
        (lambda linear, contextual: Bandit(2, "gittins"), "not a policy that can be used here"),
        (lambda linear, contextual: Bandit(2, {"name": "roful", "worth": "f"}), "Python function"),
        (lambda linear, contextual: Bandit(2, ROFUL(lambda *_: [1])).choose(np.eye(2)), "worth"),
    ],
)
def test_invalid_input_raises_and_preserves_state(invalid_call, message):
    def create_bandits():
        return Bandit(2, seed=0), ContextualBandit(3, 2, seed=0)

    def collect_choices(linear, contextual):
        return [(linear.choose(np.eye(2)).index, contextual.choose([1, 1])) for _ in range(20)]

    bandits = create_bandits()
    with pytest.raises(ValueError, match=message):
        invalid_call(*bandits)
    assert collect_choices(*bandits) == collect_choices(*create_bandits())


def test_out_of_range_arm_from_a_custom_policy_is_rejected():
    class OutOfRangePolicy:
        def choose(self, actions, posterior, normals):
            return -1

    with pytest.raises(ValueError, match="policy chose must be between 0 and 1"):
        Bandit(2, OutOfRangePolicy()).choose(np.eye(2))
