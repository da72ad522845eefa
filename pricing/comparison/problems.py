"""The classes of problem, and generators of random problems like those that a policy solves."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

import numpy as np
from numpy.random import Generator

from pricing.comparison.families import (
    STRUCTURED_POLYTOPES,
    generate_feature_polytope,
    generate_price_polytope,
)
from pricing.numerics.rng import create_generator
from solvers import Polytope, PolytopeSolver
from solvers.arrays import FloatArray
from solvers.bounds import Bounds
from solvers.problems import (
    BanditProblem,
    LinearProblem,
    LinearReward,
    Problem,
    QuadraticProblem,
    QuarticReward,
    Reward,
)
from solvers.quadratic import is_concave

RADIUS = 3.0


class ProblemClass(StrEnum):
    """The values of the `problem` column. Each has its own table in a report."""

    LINEAR = "LP"
    CONCAVE = "concave QP"
    NON_CONCAVE = "non-concave QP"
    OFUL_FEATURES = "OFUL on features"
    SIEVED_FEATURES = "Sieved-Greedy on features"
    OFUL_PRICES = "OFUL on joint prices"
    SIEVED_PRICES = "Sieved-Greedy on joint prices"
    OFUL_RANGE = "OFUL on a price range"
    SIEVED_RANGE = "Sieved-Greedy on a price range"


def classify_problem(problem: Problem) -> ProblemClass:
    """Return the class of a problem, from its objective and its polytope."""
    if isinstance(problem, LinearProblem):
        return ProblemClass.LINEAR
    if isinstance(problem, QuadraticProblem):
        return ProblemClass.CONCAVE if is_concave(problem.Q) else ProblemClass.NON_CONCAVE
    polytope, is_oful = problem.polytope, problem.level is None
    if isinstance(problem.reward, LinearReward):
        return ProblemClass.OFUL_FEATURES if is_oful else ProblemClass.SIEVED_FEATURES
    has_rows = len(polytope.b) or len(polytope.b_eq)
    if polytope.dimension > 1 or has_rows or polytope.lower[0] < problem.reward.offsets[0]:
        return ProblemClass.OFUL_PRICES if is_oful else ProblemClass.SIEVED_PRICES
    return ProblemClass.OFUL_RANGE if is_oful else ProblemClass.SIEVED_RANGE


def create_bounds(solver: PolytopeSolver, reward: Reward, exact: bool = False) -> Bounds:
    """Return the confidence bounds of a linear or a quartic reward."""
    create = solver.linear_bounds if isinstance(reward, LinearReward) else solver.quartic_bounds
    return create(*reward, exact=exact)


def generate_problems(
    family: str, sizes: Sequence[int], count: int, seed: int
) -> Iterator[Problem]:
    """Yield `count` problems for each size, of every class that the family has."""
    for size in sizes:
        rng = create_generator(seed, size)
        if family == "box-qp":
            yield from (generate_box_qp(rng, size) for _ in range(count))
            continue
        features = STRUCTURED_POLYTOPES.get(family, generate_feature_polytope)(rng, size)
        prices = generate_price_polytope(rng, size) if family == "random" else None
        for _ in range(count):
            yield LinearProblem(features, rng.normal(size=features.dimension))
            yield generate_quadratic_problem(rng, features, concave=True)
            yield generate_quadratic_problem(rng, features, concave=False)
            yield from _generate_bandit_problems(
                rng, features, generate_linear_reward(rng, features)
            )
            if prices:
                yield from _generate_bandit_problems(
                    rng, prices, generate_price_reward(rng, prices)
                )
    rng = create_generator(seed, 0)
    prices = generate_price_polytope(rng, 1)
    for _ in range(count if family == "random" and 1 not in sizes else 0):
        yield from _generate_bandit_problems(rng, prices, generate_price_reward(rng, prices))


def generate_box_qp(rng: Generator, size: int) -> QuadraticProblem:
    """Return a non-concave QP on the unit box, with integer coefficients and a density of 50%."""
    triangle = np.triu(rng.integers(-50, 51, (size, size)) * (rng.random((size, size)) < 0.5))
    triangle[0, 0] = rng.integers(1, 51)
    Q, c = (triangle + np.triu(triangle, 1).T) / 2, rng.integers(-100, 101, size).astype(np.float64)
    return QuadraticProblem(Polytope(lower=np.zeros(size), upper=1.0), Q, c)


def generate_quadratic_problem(
    rng: Generator, polytope: Polytope, concave: bool
) -> QuadraticProblem:
    """Return a random QP. Unless it is concave, a third of its eigenvalues are positive."""
    size = polytope.dimension
    axes = np.linalg.qr(rng.normal(size=(size, size)))[0]
    eigenvalues = -rng.uniform(0.2, 1.0, size)
    if not concave:
        eigenvalues[::3] *= -1
    return QuadraticProblem(polytope, axes * eigenvalues @ axes.T, rng.normal(size=size))


def generate_linear_reward(rng: Generator, polytope: Polytope) -> LinearReward:
    """Return the posterior of a ridge regression after up to 100 anisotropic actions."""
    size = polytope.dimension
    mixing = rng.normal(size=(size, size)) * np.geomspace(1.0, 0.05, size)[:, None]
    actions = rng.normal(size=(rng.integers(1, 101), size)) @ mixing / size**0.5
    root = _compute_posterior_root(actions, np.ones(size))
    return LinearReward(rng.normal(size=size) / size**0.5, root, RADIUS)


def generate_price_reward(rng: Generator, polytope: Polytope) -> QuarticReward:
    """Return the posterior profit of substitutes, after up to 30 rounds near the box's center."""
    size, reference = polytope.dimension, (polytope.lower + polytope.upper) / 2
    units = rng.uniform(50.0, 150.0, size)
    elasticities = rng.uniform(0.0, 0.6 / size, (size, size))
    np.fill_diagonal(elasticities, -rng.uniform(1.2, 2.5, size))
    # `basis` maps (1, prices) to the features: 1, and each price's relative change.
    basis = np.eye(size + 1)
    basis[1:] = np.column_stack([-np.ones(size), np.diag(1 / reference)])
    features = rng.normal(scale=0.1, size=(rng.integers(1, 31), size + 1))
    features[:, 0] = 1.0
    priors = np.column_stack([np.ones(size), np.where(np.eye(size), 1.0, 0.3)])
    roots = np.array([_compute_posterior_root(features / 0.2, prior) for prior in priors])
    means = np.column_stack([np.ones(size), elasticities]) * units[:, None]
    return QuarticReward(
        0.4 * reference, means @ basis, roots * units[:, None, None] @ basis, RADIUS
    )


def sample_binding_level(rng: Generator, bounds: Bounds) -> float:
    """Return a level between the greedy point's U and the highest U, so that the sieve binds."""
    minimum = bounds.upper(bounds.sieved(0.0).point)
    return minimum + rng.uniform(0.05, 0.95) * (bounds.highest_upper() - minimum)


def _compute_posterior_root(features: FloatArray, prior_stds: FloatArray) -> FloatArray:
    precision = np.diag(prior_stds**-2) + features.T @ features
    return np.linalg.inv(np.linalg.cholesky(precision)).astype(np.float64)


def _generate_bandit_problems(rng: Generator, polytope: Polytope, reward: Reward) -> list[Problem]:
    level = sample_binding_level(rng, create_bounds(PolytopeSolver(polytope), reward))
    return [BanditProblem(polytope, reward), BanditProblem(polytope, reward, level)]
