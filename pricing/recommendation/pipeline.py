"""From a sales history of any size to the price sheet, one partition at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.common.partitions import Partitions
from pricing.estimation.fitting import DemandFit, FitOptions
from pricing.estimation.partitioned import estimate_fitter
from pricing.estimation.plans import Plan, read_plan
from pricing.numerics.segments import fill_nan
from pricing.recommendation.catalogue import decide_catalogue, price_catalogue
from pricing.recommendation.conflicts import fix_conflicting_series
from pricing.recommendation.constraints import build_rule_set, list_linked_products
from pricing.recommendation.coordination import Allocation, allocate_targets, strip_descriptions
from pricing.recommendation.decision import Changes, describe_cap
from pricing.recommendation.holdout import select_holdout
from pricing.recommendation.inputs import PricingInputs, build_inputs
from pricing.recommendation.options import RecommendationOptions
from pricing.recommendation.result import Recommendations
from pricing.recommendation.sheet import SheetPart, build_sheet_part, merge_sheet_parts
from pricing.recommendation.solution import CAP_AND_OTHER_RULES, OTHER_RULES, CategoryProblem
from pricing.recommendation.targets import TargetConstraint, list_target_constraints
from pricing.rules import RuleSet
from pricing.sales.history import SalesHistory
from pricing.sales.options import ReadOptions
from pricing.sales.partitioned import PartitionedHistory, open_history
from pricing.tables.sources import Source
from solvers.arrays import BoolArray, IntArray


class PricedCatalogue(NamedTuple):
    """The sheet, each partition's result of `summarize`, and that of `Fitter.describe`."""

    sheet: pd.DataFrame
    summaries: list[Any]
    description: DemandFit


class PartitionTask(NamedTuple):
    """What one partition needs beside its fit. A `rule_set` of None is built in the task."""

    options: RecommendationOptions
    rule_set: RuleSet | None
    plan: Plan
    is_holdout: BoolArray
    allocation: Allocation | None = None
    withheld: dict[int, str] | None = None

    def build_inputs(self, fit: DemandFit) -> PricingInputs:
        """Return the partition's problem."""
        rule_set = self.rule_set or build_rule_set(fit.history, self.options.rules, is_partial=True)
        return build_inputs(fit, rule_set, self.plan, self.is_holdout, self.options)


def compute_recommendations(
    source: Source,
    read_options: ReadOptions,
    fit_options: FitOptions,
    options: RecommendationOptions,
    summarize: Callable[[int, Recommendations], Any] | None = None,
) -> PricedCatalogue:
    """Read the history, fit it, and price every series.

    Args:
        summarize: Called in each partition's task, with the number of partitions and its result.
            The function and what it returns must be picklable.

    Raises:
        ValueError: The history, the options or the rules are invalid, or a target is out of reach.
    """
    options, for_revenue = options.validate(), options.objective == "revenue"
    jobs, cluster = fit_options.workers
    linked_products = list_linked_products(options.rules)
    with open_history(source, read_options, jobs, cluster, linked_products) as history:
        overview = history.overview
        plan = read_plan(overview, options.plan, read_options)
        has_costs = not np.isnan(fill_nan(plan.cost, overview.catalogue.cost)).all()
        if not (has_costs or for_revenue) and options.margin is None and options.clear_by is None:
            raise ValueError(
                f"{overview.import_summary.source} gives no costs. Name their column with `cost`, "
                'assume a margin with `margin=0.3`, or choose `objective="revenue"`, which gives '
                "margin away."
            )
        rule_set = build_rule_set(overview, options.rules)
        is_holdout = select_holdout(
            overview.catalogue, options.holdout, options.seed, options.same_price
        )
        fit_options = fit_options._replace(seed=options.seed)
        fitter = estimate_fitter(history, fit_options, for_revenue)
        task = PartitionTask(options._replace(plan=None), rule_set, plan, is_holdout)
        bound = summarize and partial(summarize, len(history.partitions))
        sheet, summaries = price_partitions(history, fitter.fit, task, bound)
    return PricedCatalogue(sheet, summaries, fitter.describe(overview))


def price_partitions(
    history: PartitionedHistory,
    fit: Callable[[SalesHistory], DemandFit],
    task: PartitionTask,
    summarize: Callable[[Recommendations], Any] | None = None,
) -> tuple[pd.DataFrame, list[Any]]:
    """Return the sheet and each partition's summary. `task` is that of the whole catalogue."""
    tasks, is_coupled, partitions = [task], False, history.partitions
    assert task.rule_set is not None
    nest_index = np.unique(history.overview.catalogue.group_code, return_inverse=True)[1]
    constraints = list_target_constraints(task.rule_set, nest_index)
    if len(partitions) > 1:
        options = task.options._replace(max_changes=None)
        tasks = [
            PartitionTask(options, None, task.plan.select(indices), task.is_holdout[indices])
            for indices in history.series_indices
        ]
        has_shared_target = any(constraint.rule.group is None for constraint in constraints)
        is_coupled = has_shared_target or task.options.max_changes is not None
    if is_coupled:
        fits = partitions.transform(partial(_fit_partition, fit))[0]
        tasks = _coordinate_partitions(fits, tasks, constraints, task.options.max_changes)
        results = fits.map(partial(_price_partition, summarize), tasks)
    else:
        results = partitions.map(partial(_fit_and_price_partition, fit, summarize), tasks)
    parts, summaries = zip(*results, strict=True)
    sheet = merge_sheet_parts(parts, history.series_indices, history.overview)
    return sheet, list(summaries)


def _coordinate_partitions(
    fits: Partitions[DemandFit],
    tasks: list[PartitionTask],
    constraints: list[TargetConstraint],
    max_changes: int | None,
) -> list[PartitionTask]:
    """Return the tasks with their shares of the targets and of the changes."""
    problems = fits.transform(_build_problem, tasks)[0]
    allocations = allocate_targets(problems, constraints, OTHER_RULES)
    tasks = [task._replace(allocation=x) for task, x in zip(tasks, allocations, strict=True)]
    if max_changes is None:
        return tasks
    proposals = fits.map(_propose_changes, tasks)
    changes = Changes(*map(np.concatenate, zip(*(x.changes for x in proposals), strict=True)))
    boundaries = np.cumsum([len(proposal.changes.values) for proposal in proposals])[:-1]
    fixed_masks = []
    for proposal, is_kept in zip(
        proposals, np.split(changes.select(max_changes), boundaries), strict=True
    ):
        fixed_masks.append(~is_kept[proposal.variable_index])
        dropped = np.flatnonzero(fixed_masks[-1] & proposal.is_changed).tolist()
        proposal.withheld.update(dict.fromkeys(dropped, describe_cap(max_changes)))
    problems = problems.transform(_fix_series, fixed_masks)[0]
    allocations = allocate_targets(problems, constraints, CAP_AND_OTHER_RULES)
    return [
        task._replace(allocation=allocation, withheld=proposal.withheld)
        for task, allocation, proposal in zip(tasks, allocations, proposals, strict=True)
    ]


class _Proposal(NamedTuple):
    """The changes that one partition would make without a cap."""

    changes: Changes
    variable_index: IntArray
    is_changed: BoolArray
    withheld: dict[int, str]


def _fit_partition(
    fit: Callable[[SalesHistory], DemandFit], history: SalesHistory
) -> tuple[DemandFit, None]:
    return fit(history), None


def _build_problem(fit: DemandFit, task: PartitionTask) -> tuple[CategoryProblem, None]:
    problem = task.build_inputs(fit).problem
    satisfiable = fix_conflicting_series(problem.constraints, problem.evidence.weights)[0]
    return strip_descriptions(problem._replace(constraints=satisfiable)), None


def _fix_series(problem: CategoryProblem, mask: BoolArray) -> tuple[CategoryProblem, None]:
    return problem.fix_series(mask), None


def _propose_changes(fit: DemandFit, task: PartitionTask) -> _Proposal:
    inputs = task.build_inputs(fit)
    decision = decide_catalogue(fit, inputs, task.options, task.allocation)[0]
    index = decision.solution.optimizer.polytope.variables.series_index
    is_changed = decision.prices != inputs.problem.constraints.current
    return _Proposal(decision.list_changes(), index, is_changed, decision.withheld)


def _price_partition(
    summarize: Callable[[Recommendations], Any] | None, fit: DemandFit, task: PartitionTask
) -> tuple[SheetPart, Any]:
    inputs = task.build_inputs(fit)
    result = price_catalogue(fit, inputs, task.options, task.allocation, task.withheld)
    return build_sheet_part(result), summarize and summarize(result)


def _fit_and_price_partition(
    fit: Callable[[SalesHistory], DemandFit],
    summarize: Callable[[Recommendations], Any] | None,
    history: SalesHistory,
    task: PartitionTask,
) -> tuple[SheetPart, Any]:
    return _price_partition(summarize, fit(history), task)
