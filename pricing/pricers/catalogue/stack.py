"""One process's copy of a catalogue's products, as the stacked arrays that kernels update."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pricing.bandits.policies.linear import resolve_policy
from pricing.common.covariates import CovariateReader
from pricing.common.validation import format_suggestion
from pricing.demand.curves import get_curve_code
from pricing.demand.online import OnlineDemandModel, insert_covariates
from pricing.demand.online.pooled_prior import (
    UnpooledEstimate,
    compute_shared_priors,
    get_next_pooling_round,
)
from pricing.pricers.catalogue import kernels
from pricing.pricers.catalogue.constraints import LIMIT_FIELDS, ConstraintCompiler
from pricing.pricers.catalogue.inputs import NUMERIC_FIELDS, check_name, format_product
from pricing.pricers.catalogue.models import ModelArrays
from pricing.pricers.catalogue.settings import CatalogueSettings
from pricing.pricers.single.policies import PRICE_POLICIES
from pricing.pricers.single.state import (
    PriceBoundsAndCost,
    ProductState,
    StackedProductStates,
    create_product_state,
    index_interactions,
    stack_product_states,
)
from pricing.rules import build_product_constraints
from pricing.storage.base import PRODUCT, DecisionBatch, grow_array
from solvers.arrays import FloatArray, IntArray

MAX_GROUPS_PER_CHUNK = 200
UNSAVED = b""
"""The local `snapshot` of a model that differs from its prior. Its bytes are made when saved."""


class ProductStack:
    """Products indexed by id. The arrays have spare capacity beyond `len(ids_by_name)`.

    Attributes:
        records: The `PRODUCT` records.
        terms: Each product's range, cost, start and reference price, for kernels.
        reference_periods: The start of the period that each reference price belongs to.
        states: The models, rule limits and price grids.
    """

    def __init__(self, settings: CatalogueSettings) -> None:
        self.settings, self.curve = settings, get_curve_code(settings.demand)
        self.policy = resolve_policy(settings.policy, PRICE_POLICIES)
        categories = map(tuple, settings.categories or ())
        self.reader = CovariateReader(
            settings.covariates, categories, settings.categories is not None
        )
        template = self._create_template(2.0)
        self._templates = stack_product_states([self._create_template(None), template, template])
        template.settings["decision_count"] = 1  # `apply_terms` makes the first decision.
        self._initial_settings = template.settings
        self.models = ModelArrays(self._widen_models(template.model, len(self.reader)))
        self._compiler = ConstraintCompiler(settings)
        self.ids_by_name: dict[str, int] = {}
        self.records, self.terms = np.zeros(0, PRODUCT), np.zeros((0, kernels.TERM_COUNT))
        self.reference_periods, self._group_codes = np.zeros(0), np.zeros(0, np.int64)
        self.is_active, self.has_change_limit = np.zeros(0, bool), np.zeros(0, bool)
        self._codes_by_group: dict[str, int] = {}
        self._last_lookup: tuple[Sequence[Any], IntArray] = [], np.zeros(0, np.int64)
        self._name_array: Any = ()
        self.states = StackedProductStates(
            self.models.stacked, template.settings[None], np.empty(0), np.zeros((1, 2), np.int64)
        )

    def get_records(self) -> Any:
        """Return a view of the records of all products."""
        return self.records[: len(self.ids_by_name)]

    def build_name_column(self, ids: IntArray) -> Any:
        """Return the names of `ids` as a pandas string array."""
        import pandas as pd

        if len(self._name_array) < len(self.ids_by_name):
            self._name_array = pd.array(self.get_records()["name"], "str")
        return self._name_array.take(ids) if len(ids) else pd.array([], "str")

    def find_ids(self, names: Sequence[Any], must_be_active: bool = False) -> IntArray:
        """Return the ids of `names`, or raise a ValueError for an unknown or retired product."""
        last_names, ids = self._last_lookup  # A whole catalogue is repriced with the same list.
        try:
            if names != last_names:
                ids = np.fromiter(map(self.ids_by_name.__getitem__, names), np.int64, len(names))
        except (KeyError, TypeError, ValueError):
            ids = np.array([self._find_id(check_name("product", name)) for name in names])
        if len(ids) > 1:
            self._last_lookup = names, ids
        if must_be_active and not (is_active := self.is_active[ids]).all():
            name = self.records["name"][ids[is_active.argmin()]]
            raise ValueError(f"{format_product(name)} is retired. Add it again to price it.")
        return ids

    def set_products(self, records: Any) -> None:
        """Insert or replace `PRODUCT` records, keeping what their models have learned.

        A `start` of NaN becomes the middle of the allowed range. A ValueError changes nothing.
        """
        ids = records["id"].copy()
        count = max(len(self.ids_by_name), int(ids.max(initial=-1)) + 1)
        self.models.check_size(count)
        limits, grid_slices = self._compiler.compile_products(records)
        settings = np.repeat(self._initial_settings[None], len(records), axis=0)
        for field, values in zip(LIMIT_FIELDS, limits.T, strict=True):
            settings[field][:, 0] = values
        terms = np.column_stack([records[field] for field in (*NUMERIC_FIELDS, "start")])
        trial = StackedProductStates(
            self.models.stacked, settings, self._compiler.grids, grid_slices
        )
        if (index := kernels.complete_terms(trial, terms)) >= 0:
            self._compiler.raise_conflict(records[index])

        self.models.extend_to(count)
        for name in _PER_PRODUCT_ARRAYS:
            setattr(self, name, grow_array(getattr(self, name), count))
        grown = grow_array(self.states.settings, count), grow_array(self.states.grid_slices, count)
        self.states = StackedProductStates(self.models.stacked, grown[0], trial.grids, grown[1])
        self.states.settings[ids], self.states.grid_slices[ids] = settings, grid_slices
        self.records[ids], self.terms[ids], self.reference_periods[ids] = records, terms, math.nan
        self.records["start"][ids] = terms[:, kernels.START]
        self.is_active[ids], self.has_change_limit[ids] = (
            records["is_active"],
            limits[:, 3] < np.inf,
        )
        codes = self._codes_by_group
        for group in dict.fromkeys(groups := records["group"].tolist()):
            codes.setdefault(group, len(codes))
        self._group_codes[ids] = np.fromiter(map(codes.__getitem__, groups), np.int64)
        self.ids_by_name.update(zip(records["name"].tolist(), ids.tolist(), strict=True))
        self._apply_terms(self.models.stacked, ids, ids)

    def restore_snapshots(self, ids: IntArray) -> IntArray:
        """Load the models of `ids` from their records. Return the ids of unusable snapshots."""
        ids, snapshots = self.select_fitted(ids), self.records["snapshot"]
        is_restored = [self.models.restore_snapshot(i, snapshots[i]) for i in ids.tolist()]
        snapshots[ids] = UNSAVED
        return ids.compress(np.logical_not(is_restored))

    def select_fitted(self, ids: IntArray) -> IntArray:
        """Return those of `ids` whose models have observations or a pooled prior."""
        return ids.compress([entry is not None for entry in self.records["snapshot"][ids]])

    def copy_models_from(self, other: "ProductStack", ids: IntArray) -> None:
        """Take over models from a stack that has the same categories, or only the first ones."""
        feature_count = len(other.reader.feature_names)
        for chunk in np.array_split(ids, len(ids) // 4096 + 1) if len(ids) else ():
            models = self._widen_models(other.models.copy_models(chunk), feature_count)
            self.models.assign_models(chunk, models)

    def reset_models(self, ids: IntArray) -> None:
        """Return the models of `ids` to their priors."""
        self.models.reset_models(ids)
        self.records["learned_units"][ids] = 0.0
        self._apply_terms(self.models.stacked, ids, ids)

    def create_prior_models(self, ids: IntArray) -> OnlineDemandModel:
        """Return a separate stack of the models of `ids` as they were before any observation."""
        models = ModelArrays(self.models.template)
        models.extend_to(len(ids))
        self._apply_terms(models.stacked, np.arange(len(ids)), ids)
        return models.stacked

    def encode_covariates(self, batch: DecisionBatch) -> FloatArray:
        """Return the features of logged decisions, of shape (decision, feature)."""
        table = batch.covariates.reshape(len(batch.records), len(self.reader))
        return self.reader.read_values(table)

    def learn_decisions(self, batch: DecisionBatch) -> None:
        """Update the models from closed decisions, in the order given."""
        kernels.learn_decisions(self.models.stacked, batch.records, self.encode_covariates(batch))
        ids = batch.records["product_id"]
        np.add.at(self.records["learned_units"], ids, batch.records["units"])
        self.records["snapshot"][ids] = UNSAVED

    def find_due_for_pooling(self, learned_ids: IntArray) -> list[IntArray]:
        """Return, in chunks, the members of the groups that have passed a pooling time.

        `learned_ids` has the product of each decision that was just learned. The times are
        geometrically spaced observation counts, so a large group is rewritten rarely.
        """
        codes = self._group_codes[: len(self.ids_by_name)]
        counts = self.models.stacked.state["observation_count"][: len(codes), 0]
        totals, added = np.bincount(codes, counts).astype(int), np.bincount(codes[learned_ids])
        due_codes = [
            code
            for code in np.flatnonzero(added * (np.bincount(codes)[: len(added)] > 1))
            if get_next_pooling_round(max(int(totals[code] - added[code]), 0)) <= totals[code]
        ]
        starts = range(0, len(due_codes), MAX_GROUPS_PER_CHUNK)
        chunks = (due_codes[start : start + MAX_GROUPS_PER_CHUNK] for start in starts)
        return [np.flatnonzero(np.isin(codes, chunk)) for chunk in chunks]

    def pool_priors(self, ids: IntArray) -> None:
        """Give each of `ids` the empirical Bayes prior of the other members of its group."""
        codes, models = self._group_codes[: len(self.ids_by_name)], self.models.stacked
        members = np.flatnonzero(np.isin(codes, codes[ids]))
        has_data = np.bincount(codes[members], models.state["observation_count"][members, 0]) > 0
        members = members[has_data[codes[members]]]
        if not len(members):
            return
        members = members[np.argsort(codes[members], kind="stable")]
        estimates = np.empty((len(members), len(UnpooledEstimate._fields)))
        kernels.fill_unpooled_estimates(models, members, estimates)
        priors = np.full((len(members), 3), np.nan)
        starts = np.flatnonzero(np.diff(codes[members], prepend=-1, append=-1)).tolist()
        for group in map(slice, starts, starts[1:]):
            if group.stop - group.start > 1 and len(
                shared := compute_shared_priors(estimates[group])
            ):
                priors[group] = shared
        selected = np.isin(members, ids) & ~np.isnan(priors[:, 0])
        kernels.set_pooled_priors(models, members[selected], priors[selected])
        self.records["snapshot"][members[selected]] = UNSAVED

    def _create_template(self, start: float | None) -> ProductState:
        settings = self.settings
        return create_product_state(
            PriceBoundsAndCost(1.0, 3.0, 0.0),
            build_product_constraints(None),
            len(self.reader),
            settings.demand,
            start,
            half_life=settings.half_life,
            policy=self.policy,
            interactions=index_interactions(settings.interactions, settings.covariates),
        )

    def _apply_terms(self, models: OnlineDemandModel, indices: IntArray, ids: IntArray) -> None:
        """Give the `models` at `indices` the ranges, costs and priors of the products `ids`."""
        has_start = self.records["has_start"][ids].astype(np.int64)
        kernels.apply_terms(models, indices, self.terms[ids], has_start, self._templates)

    def _widen_models(self, models: OnlineDemandModel, feature_count: int) -> OnlineDemandModel:
        """Return `models` with an indicator for each category after the first `feature_count`."""
        names = [self.reader.names[index] for index in self.reader.feature_sources[feature_count:]]
        is_interacted = [name in self.settings.interactions for name in names]
        return insert_covariates(models, feature_count, is_interacted) if names else models

    def _find_id(self, name: str) -> int:
        if name not in self.ids_by_name:
            is_small = 0 < len(self.ids_by_name) <= 1000  # A search for near matches is slow.
            hint = format_suggestion(name, self.ids_by_name) if is_small else "Add it first."
            raise ValueError(f"{format_product(name)} is not in the catalogue. {hint}")
        return self.ids_by_name[name]


_PER_PRODUCT_ARRAYS = (
    "records",
    "terms",
    "reference_periods",
    "is_active",
    "has_change_limit",
    "_group_codes",
)
