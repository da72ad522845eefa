"""The sequence of passes over the partitions, and the reductions between them."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from pricing.demand.curves import CONSTANT_ELASTICITY, CURVES, get_curve_code
from pricing.estimation.design_matrix import ModelSpecification, specify_model
from pricing.estimation.hierarchy import Message, combine_with_prior, estimate_deviation_variances
from pricing.estimation.options import FitOptions
from pricing.estimation.partition import PartitionFit
from pricing.estimation.period_effects import estimate_quasi_means, forecast_period_effect
from pricing.estimation.shared_parameters import (
    LinearizationSummary,
    SharedParameters,
    choose_curve,
    initialize_parameters,
    update_variances,
)
from pricing.numerics.segments import Segments
from pricing.sales.history import SalesHistory

Summary = TypeVar("Summary")

FIRST_POOLING_ITERATION, MAX_ITERATIONS = 3, 12
# Means over series of the squared change in the slope, in standard errors, and in log noise.
SLOPE_TOLERANCE, NOISE_TOLERANCE = 0.15, 0.02
SAMPLE_ROWS = 50_000


class PassRunner(Protocol):
    """Calls a method of `PartitionFit` on every partition, wherever those are kept."""

    def __call__(self, method: Callable[..., Summary], *arguments: Any) -> Sequence[Summary]:
        """Return `method(partition, *arguments)` for each partition, in a fixed order."""


class SharedModel(NamedTuple):
    """What all partitions share: the terms, and the catalogue's parameters."""

    specification: ModelSpecification
    parameters: SharedParameters


def build_local_runner(partitions: Sequence[PartitionFit]) -> PassRunner:
    """Return a `PassRunner` for partitions in this process."""

    def run_pass(method: Callable[..., Summary], *arguments: Any) -> list[Summary]:
        return [method(partition, *arguments) for partition in partitions]

    return run_pass


def sum_summaries(summaries: Sequence[Summary]) -> Summary:
    """Add numbers, arrays or nested named tuples of them."""
    if isinstance(summaries[0], tuple):
        fields = [sum_summaries(field) for field in zip(*summaries, strict=True)]
        return type(summaries[0])(*fields)
    return reduce(operator.add, summaries)


def specify_shared_model(
    run_pass: PassRunner, template: SalesHistory, options: FitOptions
) -> ModelSpecification:
    """Run the first pass. `template` gives only the calendar and the names of the covariates."""
    return specify_model(sum_summaries(run_pass(PartitionFit.summarize_design)), template, options)


def estimate_shared_model(
    run_pass: PassRunner, specification: ModelSpecification, demand: str | None, for_revenue: bool
) -> SharedModel:
    """Iterate two passes until the fit converges. `PartitionFit.finish` remains to be run.

    A large history starts from the fit of a sample, after which two iterations usually suffice.
    """
    fraction = SAMPLE_ROWS / specification.row_count
    samples = run_pass(PartitionFit.prepare, specification, fraction * (fraction < 1 / 4))
    partitions = [sample for sample in samples if sample is not None]
    sample_rows = sum(len(partition.history.sales.units) for partition in partitions)
    if not SAMPLE_ROWS / 2 < sample_rows < SAMPLE_ROWS * 2:
        shared = _iterate_from_prior(run_pass, specification, demand, for_revenue)
        return SharedModel(specification, shared)
    run_sample_pass = build_local_runner(partitions)
    run_sample_pass(PartitionFit.prepare, specification)
    shared = _iterate_from_prior(run_sample_pass, specification, demand, for_revenue)
    for iteration in range(1, MAX_ITERATIONS + 1):
        shared, summary, _ = _run_iteration(run_pass, specification, shared, iteration)
        if iteration > 1 and summary.noise_change <= NOISE_TOLERANCE * summary.series_count:
            break
    return SharedModel(specification, shared)


def _iterate_from_prior(
    run_pass: PassRunner, specification: ModelSpecification, demand: str | None, for_revenue: bool
) -> SharedParameters:
    """Fit the requested curve. With none, fit constant elasticity and then any better one."""
    curve = get_curve_code(demand) if demand else CONSTANT_ELASTICITY
    shared = initialize_parameters(specification, curve)
    for iteration in range(1, MAX_ITERATIONS + 1):
        shared, summary, message = _run_iteration(run_pass, specification, shared, iteration)
        if (
            iteration > FIRST_POOLING_ITERATION
            and summary.slope_change <= SLOPE_TOLERANCE * summary.series_count
            and summary.noise_change <= NOISE_TOLERANCE * summary.series_count
        ):
            break
    if demand or (best := choose_curve(message, shared, specification, for_revenue)) == curve:
        return shared
    run_pass(PartitionFit.prepare, specification)
    return _iterate_from_prior(run_pass, specification, CURVES[best], for_revenue)


def _run_iteration(
    run_pass: PassRunner,
    specification: ModelSpecification,
    shared: SharedParameters,
    iteration: int,
) -> tuple[SharedParameters, LinearizationSummary, Message]:
    """Run one iteration, and return the new parameters with the sums that gave them."""
    summary = sum_summaries(run_pass(PartitionFit.linearize, shared))
    # The first likelihoods rest on noise and level variances that have not settled.
    if iteration > 1 or not shared.series_count:
        shared = update_variances(shared, summary)
    if iteration >= FIRST_POOLING_ITERATION:
        variances = estimate_deviation_variances(summary.deviation_moments, shared.typical_stds)
        shared = shared._replace(deviation_variances=variances)
    catalogue = Segments(np.zeros(len(specification.price_index), dtype=np.int64), 1)
    period_means = estimate_quasi_means(summary.periods, catalogue)
    message = sum_summaries(run_pass(PartitionFit.regress, shared, period_means))
    shared = shared._replace(
        coefficients=combine_with_prior(message, shared.prior_mean, shared.prior_variances),
        coming_period_effect=forecast_period_effect(summary.periods),
    )
    return shared, summary, message
