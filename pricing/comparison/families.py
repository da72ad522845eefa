"""Generators of polytopes: random half-spaces, price rules, and standard structured families."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from solvers import Polytope

ROWS_PER_VARIABLE = 3
# A cross-polytope has 2^n facets, so a larger one is given by its 2n vertices.
MAX_CROSS_POLYTOPE_FACET_SIZE = 8


def generate_feature_polytope(rng: Generator, size: int) -> Polytope:
    """Return a box around a random center, cut by three random half-spaces per variable."""
    rows = rng.normal(size=(ROWS_PER_VARIABLE * size, size))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    center = rng.normal(scale=0.3, size=size)
    limits = rows @ center + rng.uniform(0.5, 1.0, len(rows))
    return Polytope(rows, limits, lower=center - 1.5, upper=center + 1.5)


def generate_price_polytope(rng: Generator, size: int) -> Polytope:
    """Return prices within 40% of sorted reference prices, with minimum gaps and a basket cap."""
    reference = np.sort(rng.uniform(4.0, 10.0, size))
    if size == 1:
        return Polytope(lower=0.6 * reference, upper=1.4 * reference)
    rows = np.vstack([-np.diff(np.eye(size), axis=0), np.ones(size)])
    limits = np.append(-np.diff(reference) / 2, 1.05 * reference.sum())
    return Polytope(rows, limits, lower=0.6 * reference, upper=1.4 * reference)


def build_simplex(size: int) -> Polytope:
    """Return the probability simplex."""
    return Polytope(A_eq=np.ones(size), b_eq=1.0, lower=0.0)


def build_cross_polytope(size: int) -> Polytope:
    """Return the unit ball of the L1 norm."""
    if size > MAX_CROSS_POLYTOPE_FACET_SIZE:
        return Polytope.from_vertices(np.vstack([np.eye(size), -np.eye(size)]))
    return Polytope(list(itertools.product((-1.0, 1.0), repeat=size)), 1.0)


def build_assignment_polytope(order: int) -> Polytope:
    """Return the Birkhoff polytope of doubly stochastic matrices, in `order` squared variables."""
    identity, ones = np.eye(order), np.ones(order)
    sums = np.vstack([np.kron(identity, ones), np.kron(ones, identity)])
    return Polytope(A_eq=sums, b_eq=1.0, lower=0.0)


def generate_flow_polytope(rng: Generator, arc_count: int) -> Polytope:
    """Return the unit flows through a random acyclic graph. Its vertices are source-sink paths."""
    node_count = 2 + arc_count // 4
    # The arcs from each node to the next make the graph connected.
    tails = np.append(np.arange(node_count - 1), rng.integers(node_count - 1, size=arc_count))
    lengths = np.append(np.ones(node_count - 1, int), rng.integers(1, 8, arc_count))
    heads, nodes = np.minimum(tails + lengths, node_count - 1), np.eye(node_count)
    incidence = (nodes[tails] - nodes[heads])[:arc_count].T
    return Polytope(A_eq=incidence, b_eq=nodes[0] - nodes[-1], lower=0.0)


STRUCTURED_POLYTOPES: dict[str, Callable[[Generator, int], Polytope]] = {
    "simplex": lambda _, size: build_simplex(size),
    "cross-polytope": lambda _, size: build_cross_polytope(size),
    "assignment": lambda _, size: build_assignment_polytope(max(round(math.sqrt(size)), 2)),
    "flow": generate_flow_polytope,
}
FAMILIES = ("random", *STRUCTURED_POLYTOPES, "box-qp")
