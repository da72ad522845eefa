"""Base classes of the pricers."""

import inspect
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from pricing.bandits.policies.linear import Policy, resolve_policy
from pricing.bandits.policies.radius import SCHEDULES
from pricing.common.covariates import CovariateReader
from pricing.common.persistence import Persistent
from pricing.common.registry import convert_to_config
from pricing.common.validation import check_integer
from pricing.demand.online import OnlineDemandModel
from pricing.numerics.rng import NormalStream
from pricing.pricers.observations import rollback_on_error
from pricing.rules import Rule, rule_from_json
from solvers.arrays import FloatArray

MAX_BATCH_ROUNDS = 100_000_000
_SETTING_NAMES = {
    *("cost", "covariates", "current", "demand", "half_life", "high", "horizon", "interactions"),
    *("low", "markdown", "policy", "prices", "rules", "seed", "start", "stock", "traffic", "uses"),
}


class BasePricer(Persistent):
    """Base class of the pricers: a policy, its random stream, a lock, and serialization."""

    _POLICIES: ClassVar[dict[str, type[Policy]]]
    _covariates: CovariateReader

    def __init__(self, policy: Policy | str, seed: int | None, draws_per_round: int) -> None:
        self._policy = resolve_policy(policy, self._POLICIES)
        self._normals = NormalStream(seed, draws_per_round)
        self._lock = threading.Lock()

    @property
    def policy(self) -> Policy:
        """The policy object that chooses the prices."""
        return self._policy

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the covariates, in the order of a row."""
        return self._covariates.names

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SETTING_NAMES:
            if name in inspect.signature(getattr(self, "update", tuple)).parameters:
                raise AttributeError(f"{name} cannot be assigned. Call update({name}=...) instead.")
            raise AttributeError(f"{name} cannot be assigned on a {self._KIND}.")
        super().__setattr__(name, value)

    @abstractmethod
    def _insert_features(self, index: int, sources: Sequence[int]) -> None:
        """Insert before feature `index` one indicator for each covariate index in `sources`."""

    def _set_covariates(self, reader: CovariateReader) -> None:
        """Adopt a reader from `fit_categories`, and extend the models to its new features."""
        feature_count = len(self._covariates.feature_names)
        if len(reader.feature_names) > feature_count:
            self._insert_features(feature_count, reader.feature_sources[feature_count:])
        self._covariates = reader

    def _read_covariate_row(self, covariates: Any) -> FloatArray:
        row = self._covariates.read_values(covariates)
        if row.ndim != 1:
            raise ValueError("predict takes one row of covariates.")
        return row

    @abstractmethod
    def _get_models(self) -> Sequence[OnlineDemandModel]:
        """Return a view of each product's demand model."""

    @abstractmethod
    def _export_fields(self) -> dict[str, Any]:
        """Return the fields that this class's schema adds to `BasePricerState`."""

    @classmethod
    @abstractmethod
    def _restore_fields(cls, saved: Any) -> Self:
        """Build a pricer from its schema, leaving its models and random stream as new."""

    def _export_content(self, allow_objects: bool = False) -> dict[str, Any]:
        from pricing.common.state_schema import RandomState
        from pricing.pricers.serialization.model_schema import export_model
        from pricing.pricers.serialization.schema import SCHEMAS

        classes = self._POLICIES | SCHEDULES
        policy = self._policy if allow_objects else convert_to_config(self._policy, classes)
        with self._lock:
            saved = SCHEMAS[self._KIND](
                policy=None,
                random=RandomState(**self._normals.get_state()),
                models=list(map(export_model, self._get_models())),
                categories=list(self._covariates.categories),
                **self._export_fields(),
            )
        return saved.model_dump() | {"policy": policy}

    @classmethod
    def _restore_content(cls, content: dict[str, Any], version: int) -> Self:
        from pricing.pricers.serialization.migrations import migrate_format_1
        from pricing.pricers.serialization.model_schema import restore_model
        from pricing.pricers.serialization.schema import SCHEMAS

        if version == 1:
            content = migrate_format_1(cls._KIND, content)
        saved = SCHEMAS[cls._KIND].model_validate(content)
        pricer = cls._restore_fields(saved)
        pricer._normals.set_state(saved.random.model_dump())
        has_data = any(model.scalars.observation_count for model in saved.models)
        is_fitted = has_data or bool(saved.categories)
        pricer._set_covariates(CovariateReader(pricer.covariates, saved.categories, is_fitted))
        models = pricer._get_models()
        if len(saved.models) != len(models):
            raise ValueError(f"models has {len(saved.models)} entries, expected {len(models)}")
        for model, saved_model in zip(models, saved.models, strict=True):
            restore_model(model, saved_model)
        return pricer

    @contextmanager
    def _rollback_decisions(self, arrays: Iterable[NDArray[Any]]) -> Iterator[None]:
        """Restore the random stream and `arrays` if the block raises or is interrupted."""
        random_state = self._normals.get_state()
        try:
            with rollback_on_error(arrays):
                yield
        except BaseException:
            self._normals.set_state(random_state)
            raise


class ConstrainedPricer(BasePricer):
    """A pricer with business rules. `_settings` are its other arguments."""

    _rules: Sequence[Rule]
    _settings: dict[str, Any]

    def _export_fields(self) -> dict[str, Any]:
        return {"settings": self._settings, "rules": [rule.to_json() for rule in self._rules]}

    @classmethod
    def _restore_fields(cls, saved: Any) -> Self:
        arguments = {"policy": saved.policy, "rules": list(map(rule_from_json, saved.rules))}
        return cls(**dict(saved.settings), **arguments)


def broadcast_covariates(rows: FloatArray, count: int | None) -> Iterable[FloatArray]:
    """Return each round's covariates. A single row is repeated `count` times."""
    if count is None:
        return np.atleast_2d(rows)
    count = check_integer("count", count, 0, MAX_BATCH_ROUNDS)
    if rows.ndim == 2 and len(rows) != count:
        raise ValueError(f"count is {count}, but there are {len(rows)} rows of covariates.")
    return rows if rows.ndim == 2 else [rows] * count
