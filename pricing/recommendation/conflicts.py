"""The series whose hard rules no prices could satisfy, however many steps they took."""

from collections.abc import Iterator

import numpy as np

from pricing.recommendation.constraints import JointRows, SeriesConstraints
from pricing.recommendation.polytope import Box, compute_hard_box, extract_component, find_anchor
from pricing.recommendation.variables import PriceVariables, build_variables, map_rows
from pricing.rules.base import format_money, quote_name
from pricing.rules.bounds import BoundTable, is_empty_interval
from pricing.rules.feasible_set import add_product_name, format_conflict
from pricing.rules.grids import TOLERANCE
from pricing.rules.sparse import find_violated_rows, label_columns
from solvers.arrays import FloatArray, IntArray

# Without a ceiling, joint rules are satisfiable only by prices below this multiple of today's.
MAX_PRICE_FACTOR = 100.0


def fix_conflicting_series(
    constraints: SeriesConstraints, weights: FloatArray
) -> tuple[SeriesConstraints, dict[int, str]]:
    """Fix the series of each conflict, until the others' hard rules can be satisfied.

    Returns:
        The new constraints, and for each series in a conflict a sentence that names the rules.
    """
    sentences: dict[int, str] = {}
    while True:
        finder = _ConflictFinder(constraints, build_variables(constraints, weights))
        conflicts = list(finder.find_bound_conflicts()) or list(finder.find_row_conflicts())
        if not conflicts:
            return constraints, sentences
        is_fixed = constraints.is_fixed.copy()
        for variables, descriptions in conflicts:
            series = [
                i for j in variables for i in finder.get_members(j) if not constraints.is_fixed[i]
            ]
            sentence = format_conflict(
                (constraints.catalogue.product[i] for i in series), descriptions
            )
            sentences.update(dict.fromkeys(series, sentence))
            is_fixed[series] = True
        constraints = constraints._replace(is_fixed=is_fixed)


class _ConflictFinder:
    """Each conflict is a list of variables, and the descriptions of the rules that conflict."""

    def __init__(self, constraints: SeriesConstraints, variables: PriceVariables) -> None:
        self._constraints, self._variables = constraints, variables
        self._table = BoundTable(constraints.hard_bounds, len(constraints.current))
        self._box = compute_hard_box(constraints, variables)
        self._order = np.argsort(variables.series_index, kind="stable")
        self._starts = np.r_[0, np.cumsum(variables.members.count_rows())]

    def get_members(self, variable: int) -> list[int]:
        return list(self._order[self._starts[variable] : self._starts[variable + 1]].tolist())

    def find_bound_conflicts(self) -> Iterator[tuple[list[int], list[str]]]:
        is_empty = is_empty_interval(*self._box)
        for variable in np.flatnonzero(is_empty | self._variables.has_no_grid).tolist():
            series = self.get_members(variable)
            lower, upper = self._table.lower[series].max(), self._table.upper[series].min()
            descriptions = []
            if lower > 0 and self._box.upper[variable] > 0 and is_empty[variable]:
                descriptions.append(self._describe_bound(variable, -1))
            if upper < np.inf and self._box.lower[variable] < np.inf and is_empty[variable]:
                descriptions.append(self._describe_bound(variable, 1))
            if not is_empty_interval(lower, upper):
                descriptions += (str(self._constraints.rule_set.get_grid(i)) for i in series)
            if len(series) > 1:
                descriptions.append(self._constraints.describe_sharing(series[0]))
            yield [variable], descriptions

    def find_row_conflicts(self) -> Iterator[tuple[list[int], list[str]]]:
        variables, constraints = self._variables, self._constraints
        hard_rows = np.flatnonzero(constraints.rows.rank == 0)
        rows, sources = map_rows(constraints.rows.select(hard_rows), variables)
        sources = hard_rows[sources]
        current = variables.members.max(constraints.current)
        base = self._box.clip(variables.snap_nearest(current))
        if not find_violated_rows(rows.matrix, rows.rhs, base).any():
            return
        labels = label_columns(rows.matrix)
        largest = np.zeros(len(labels))
        np.maximum.at(largest, labels, base)
        ceiling = variables.snap_down(MAX_PRICE_FACTOR * largest[labels])
        box = Box(self._box.lower, np.minimum(self._box.upper, ceiling))
        positive, negative = rows.matrix.maximum(0), rows.matrix.minimum(0)
        minimum = positive @ box.lower + negative @ box.upper
        is_unsatisfiable = minimum - TOLERANCE * (abs(rows.matrix) @ base) > rows.rhs
        for row in np.flatnonzero(is_unsatisfiable).tolist():
            entries = slice(*rows.matrix.indptr[row : row + 2])
            members, signs = rows.matrix.indices[entries].tolist(), -rows.matrix.data[entries]
            bounds = map(self._describe_named_bound, members[:8], signs)
            descriptions = [constraints.describe_row(sources[row]), *bounds]
            series = constraints.rows.matrix[[sources[row]]].indices
            if len(members) < len(series):  # The row ties products of one family.
                descriptions += (
                    constraints.describe_sharing(i)
                    for i in series
                    if constraints.catalogue.family[i]
                )
            yield members, descriptions
        if not is_unsatisfiable.any():
            anchor = find_anchor(variables, rows, box, base, np.arange(len(base)))
            row_labels = labels[rows.get_first_columns()]
            for label in np.unique(row_labels[find_violated_rows(rows.matrix, rows.rhs, anchor)]):
                indices = np.flatnonzero(row_labels == label)
                yield self._explain_component(rows, box, indices, sources, largest[label])

    def _explain_component(
        self, rows: JointRows, box: Box, indices: IntArray, sources: IntArray, typical_price: float
    ) -> tuple[list[int], list[str]]:
        from pricing.rules.conflicts import find_minimal_conflict  # PuLP and HiGHS load slowly.

        component = extract_component(self._variables, rows, box, indices)
        conflict, members = find_minimal_conflict(component, typical_price), component.members
        conflict_rows = conflict.rows or list(range(len(indices)))
        descriptions = [self._constraints.describe_row(sources[indices[i]]) for i in conflict_rows]
        descriptions += (self._describe_named_bound(j, -1) for j in members[conflict.lower])
        descriptions += (self._describe_named_bound(j, 1) for j in members[conflict.upper])
        descriptions += (str(component.grids[j]) for j in conflict.grids)
        return members[component.matrix[conflict_rows].any(axis=0)].tolist(), descriptions

    def _describe_bound(self, variable: int, side: float) -> str:
        """Describe a variable's tightest lower (`side` < 0) or upper bound."""
        members, catalogue = self.get_members(variable), self._constraints.catalogue
        if self._constraints.is_fixed[members[0]]:
            return f"the held price of {format_money(self._constraints.current[members[0]])}"
        if side < 0:
            series = members[self._table.lower[members].argmax()]
            text = self._table.describe_lower(series)
        else:
            series = members[self._table.upper[members].argmin()]
            text = self._table.describe_upper(series)
        store = catalogue.store[series]
        return f"{text} in store {quote_name(store)}" if store and len(members) > 1 else text

    def _describe_named_bound(self, variable: int, side: float) -> str:
        product = self._constraints.rule_set.products[self.get_members(variable)[0]]
        return add_product_name(self._describe_bound(variable, side), product)
