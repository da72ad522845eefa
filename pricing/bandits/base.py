"""Base class of the bandits."""

import threading
from typing import Any, ClassVar, Self

from pricing.bandits.policies.linear import Policy, resolve_policy
from pricing.bandits.policies.radius import SCHEDULES
from pricing.common.persistence import Persistent
from pricing.common.registry import convert_to_config
from pricing.numerics.rng import NormalStream


class BaseBandit(Persistent):
    """A policy, a lock, and serialization. `settings` are the subclass's validated arguments."""

    _POLICIES: ClassVar[dict[str, type[Policy]]]
    _posterior: Any
    _normals: NormalStream

    def __init__(self, policy: Policy | str, **settings: Any) -> None:
        self.policy = resolve_policy(policy, self._POLICIES)
        self._settings = settings
        self._lock = threading.Lock()

    def _get_random_state(self) -> dict[str, Any]:
        return self._normals.get_state()

    def _set_random_state(self, state: dict[str, Any]) -> None:
        self._normals.set_state(state)

    def _export_content(self, allow_objects: bool = False) -> dict[str, Any]:
        from pricing.bandits.schema import POSTERIOR_SCHEMAS

        classes = self._POLICIES | SCHEDULES
        policy = self.policy if allow_objects else convert_to_config(self.policy, classes)
        with self._lock:
            return {
                "settings": self._settings,
                "policy": policy,
                "random": self._get_random_state(),
                "posterior": dict(POSTERIOR_SCHEMAS[self._KIND].from_posterior(self._posterior)),
            }

    @classmethod
    def _restore_content(cls, content: dict[str, Any], version: int) -> Self:
        from pricing.bandits.schema import POSTERIOR_SCHEMAS, BanditState

        saved = BanditState.model_validate(content)
        bandit = cls(policy=saved.policy, **saved.settings)
        posterior = POSTERIOR_SCHEMAS[cls._KIND].model_validate(saved.posterior)
        posterior.restore_posterior(bandit._posterior)
        bandit._set_random_state(dict(saved.random))
        return bandit
