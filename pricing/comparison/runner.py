"""`compare_solvers`: times every back end and method on the same problems."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from pricing.common.validation import check_float, check_integer, ensure_list, format_suggestion
from pricing.comparison.families import FAMILIES
from pricing.comparison.instances import is_instance_path, load_instances
from pricing.comparison.methods import DEFAULT_BACKEND, EXACT_METHOD, Method, list_methods
from pricing.comparison.problems import (
    ProblemClass,
    classify_problem,
    create_bounds,
    generate_problems,
)
from pricing.comparison.results import Comparison
from pricing.simulation.loading import Source
from solvers import Backend, Polytope, PolytopeSolver, TimeLimitError
from solvers.backends import resolve_backend
from solvers.problems import BanditProblem, LinearProblem, Problem, QuadraticProblem

DEFAULT_SIZES, MAX_SIZE = (2, 4, 8), 200
DEFAULT_BACKENDS = ("scipy", "pulp", "cvxpy")
DEFAULT_ROUNDS, MAX_ROUNDS = 50, 10_000
DEFAULT_TIME_LIMIT, DEFAULT_INSTANCE_TIME_LIMIT = 2.0, 60.0
MAX_PROBLEMS = 1000


class Batch(NamedTuple):
    """Problems of one class and size, or one of the user's instances."""

    problem_class: ProblemClass
    problems: list[Problem]
    family: str = ""
    instance: str = ""


class Trial(NamedTuple):
    """The measurements of one solve. They are NaN if there is an `error`."""

    seconds: float = math.nan
    bound_seconds: float = math.nan
    value: float = math.nan
    bound: float = math.nan
    violation: float = math.nan
    error: str = ""


TIMED_OUT = Trial(error="timed out")
SKIPPED = Trial(error="skipped after passing the time limit")


def compare_solvers(
    scenario: Source | None = None,
    *,
    instances: Any = None,
    backends: Sequence[str | type[Backend]] | None = None,
    families: Sequence[str] | None = None,
    sizes: Sequence[int] | None = None,
    policies: Sequence[Any] | None = None,
    rounds: int | None = None,
    problems: int = 3,
    seed: int | None = None,
    exact: bool = True,
    time_limit: float | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Time every back end and method on the same problems.

    The problems are `instances`, or those of a `scenario`, or else generated.

    Args:
        scenario: A scenario's name, file or mapping. Problems are sampled evenly from those that
            its policies solve. A problem file or a directory is taken as `instances`.
        instances: An MPS or LP file, a directory of them, a pair `(polytope, objective)` as
            `solvers.read_problem` returns it, a list of any of these, or a mapping from names to
            files or pairs. Each is solved from a cold start.
        backends: Names or subclasses of `solvers.Backend`, to compare with the default.
        families: Of generated problems: "random" (the default), "simplex", "cross-polytope",
            "assignment", "flow" or "box-qp".
        sizes: The numbers of variables in generated problems, up to 200.
        policies: Replace the scenario's policies.
        rounds: How many of the scenario's rounds are simulated. The default is 50.
        problems: The number of generated or sampled problems of each class and size.
        seed: Of the generated problems or the scenario.
        exact: Include SCIP on non-convex problems, if it is installed.
        time_limit: Seconds for one problem: by default 60 on instances, and otherwise 2. Except on
            instances, a method that exceeds it is skipped on the rest of that class and family.
        progress: Called with the number of jobs done and their total.

    Raises:
        ValueError: An argument or a problem file is invalid. A failed solve is reported instead.
    """
    if instances is None and is_instance_path(scenario):
        scenario, instances = None, scenario
    count = check_integer("problems", problems, 1, MAX_PROBLEMS)
    if time_limit is None:
        time_limit = DEFAULT_TIME_LIMIT if instances is None else DEFAULT_INSTANCE_TIME_LIMIT
    time_limit = check_float("time_limit", time_limit, 1e-3, 1e6)
    exact = exact and find_spec("pyscipopt") is not None
    backend_types = _resolve_backends(DEFAULT_BACKENDS if backends is None else backends)
    if scenario is None and (policies is not None or rounds is not None):
        raise ValueError("Policies and rounds belong to a scenario. Name one, or omit them.")
    if (scenario, instances) != (None, None) and (sizes is not None or families is not None):
        raise ValueError(
            "These problems have their own size and family. Omit the sizes and families."
        )
    if instances is not None:
        if scenario is not None:
            raise ValueError("Give either a scenario or instances, not both.")
        loaded = load_instances(instances)
        source = next(iter(loaded)) if len(loaded) == 1 else f"{len(loaded):,} instances"
        batches = [
            Batch(classify_problem(each), [each], instance=name) for name, each in loaded.items()
        ]
    elif scenario is not None:
        from pricing.comparison.scenarios import record_scenario_problems

        rounds = check_integer(
            "rounds", DEFAULT_ROUNDS if rounds is None else rounds, 1, MAX_ROUNDS
        )
        source = "a scenario" if isinstance(scenario, Mapping) else os.fspath(scenario)
        recorded = record_scenario_problems(scenario, rounds, policies=policies, seed=seed)
        batches = list(_sample_batches(recorded, count))
    else:
        source, batches, sizes = "generated problems", [], _check_sizes(sizes)
        for family in _check_families(families):
            batches += _sample_batches(
                generate_problems(family, sizes, count, seed or 0), count, family
            )
    batches.sort(key=lambda batch: list(ProblemClass).index(batch.problem_class))
    jobs = [
        (batch, method)
        for batch in batches
        for method in list_methods(batch.problem_class, backend_types, exact)
    ]
    return Comparison(source, exact, time_limit, list(_run_jobs(jobs, time_limit, progress)))


def _resolve_backends(entries: Any) -> dict[str, type[Backend]]:
    """Return each back end's class by its name, with the default first."""
    classes: dict[str, type[Backend]] = {}
    for entry in (DEFAULT_BACKEND, *ensure_list(entries)):
        backend = resolve_backend(entry)
        name = entry if isinstance(entry, str) else backend.__name__
        if backend not in classes.values() and classes.setdefault(name, backend) is not backend:
            raise ValueError(f'Two back ends are called "{name}". Rename one of the classes.')
    return classes


def _check_sizes(sizes: Any) -> list[int]:
    entries = DEFAULT_SIZES if sizes is None else np.ravel(sizes).tolist()
    if not entries:
        raise ValueError("`sizes` is empty. Give at least one number of variables.")
    return sorted({check_integer("Each size", size, 1, MAX_SIZE) for size in entries})


def _check_families(families: Any) -> list[str]:
    names = ["random"] if families is None else ensure_list(families)
    if not names:
        raise ValueError(f"`families` is empty. Choose from: {', '.join(FAMILIES)}.")
    for name in names:
        if name not in FAMILIES:
            raise ValueError(f'Unknown family "{name}". {format_suggestion(name, FAMILIES)}')
    return list(dict.fromkeys(names))


def _sample_batches(problems: Iterable[Problem], count: int, family: str = "") -> Iterator[Batch]:
    """Yield up to `count` evenly spaced problems of each class and size, by increasing size."""
    groups: dict[tuple[int, ProblemClass], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((problem.polytope.dimension, classify_problem(problem)), []).append(
            problem
        )
    for (_, problem_class), group in sorted(groups.items()):
        indices = np.linspace(len(group) - 1, 0, min(count, len(group))).round().astype(int)
        yield Batch(problem_class, [group[index] for index in indices[::-1]], family)


def _run_jobs(
    jobs: Sequence[tuple[Batch, Method]],
    time_limit: float,
    progress: Callable[[int, int], None] | None,
) -> Iterator[dict[str, Any]]:
    """Yield a row of `Comparison.solves` for each problem of each job."""
    timed_out = set()
    for index, (batch, method) in enumerate(jobs):
        if progress:
            progress(index, len(jobs))
        labels = {
            "problem": batch.problem_class.value,
            "family": batch.family,
            "instance": batch.instance,
            "method": method.name,
            "backend": method.backend,
        }
        key, solver = tuple(labels.values()), None
        for number, problem in enumerate(batch.problems, start=1):
            trial = SKIPPED
            try:
                if batch.instance:
                    _load_libraries(method, batch.problem_class)
                    trial = _run_trial(method, None, problem, time_limit)
                elif key not in timed_out:
                    # One solver serves the batch, so it is warm-started as in a simulation.
                    solver = solver or _create_warm_solver(method, problem, time_limit)
                    trial = _run_trial(method, solver, problem, time_limit)
            except TimeLimitError:
                trial = TIMED_OUT
            except Exception as error:  # A user's back end may raise anything.
                trial = Trial(error=f"{type(error).__name__}: {error}")
            if trial is TIMED_OUT or trial.seconds > time_limit:
                timed_out.add(key)
            yield labels | {
                "variables": problem.polytope.dimension,
                "number": number,
                **trial._asdict(),
            }


def _load_libraries(method: Method, problem_class: ProblemClass) -> None:
    """Solve a tiny problem of the class, so that imports and compilation are not timed."""
    polytope, c = Polytope([[1, 1, 1]], [1], lower=0), np.array([1.0, 2.0, 3.0])
    Q = np.eye(3) * (-1 if problem_class == ProblemClass.CONCAVE else 1)
    is_linear = problem_class == ProblemClass.LINEAR
    with suppress(Exception):  # The timed solve reports any failure.
        problem = LinearProblem(polytope, c) if is_linear else QuadraticProblem(polytope, Q, c)
        method.solve(PolytopeSolver(polytope, method.backend_type), problem)


def _create_warm_solver(method: Method, problem: Problem, time_limit: float) -> PolytopeSolver:
    """Return a solver after one untimed solve, which pays for imports and compilation."""
    solver = PolytopeSolver(problem.polytope, method.backend_type, time_limit=time_limit)
    if isinstance(problem, LinearProblem):  # The same LP would leave its optimal basis behind.
        problem = problem._replace(c=np.roll(problem.c, 1))
    if method.name != EXACT_METHOD:
        method.solve(solver, problem)
    return solver


def _run_trial(
    method: Method, solver: PolytopeSolver | None, problem: Problem, time_limit: float
) -> Trial:
    """Time one solve. Without a `solver`, the time includes building one."""
    start_time = time.perf_counter()
    solver = solver or PolytopeSolver(problem.polytope, method.backend_type, time_limit=time_limit)
    solver.update(problem.polytope)
    solution = method.solve(solver, problem)
    solve_time = time.perf_counter()
    bound, bound_time = solution.bound, time.perf_counter()
    violation = problem.polytope.violation(solution.point)
    if isinstance(problem, BanditProblem) and problem.level is not None:
        upper = create_bounds(solver, problem.reward).upper(solution.point)
        violation = max(violation, problem.level - upper)
    return Trial(solve_time - start_time, bound_time - solve_time, solution.value, bound, violation)
