"""The base class of business rules, and the validators and formatters that rules share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from pricing.common.text import escape_control_characters
from pricing.common.validation import check_float, check_integer

MAX_DECIMALS = 9
MAX_PRIORITY = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """A constraint on prices. `str(rule)` describes it.

    In `recommend`, the keywords `group` and `zone` restrict any rule to one group or zone.
    """

    group: str | None = field(default=None, repr=False)
    zone: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._validate()
        for name in ("group", "zone"):
            if getattr(self, name) is not None:
                self._set_fields(**{name: check_product_name(getattr(self, name), name)})

    def __str__(self) -> str:
        return self._description

    @cached_property
    def _description(self) -> str:
        scopes = {"group": self.group, "zone": self.zone}
        return self._describe() + "".join(
            f" in {kind} {quote_name(name)}" for kind, name in scopes.items() if name
        )

    @property
    def products(self) -> tuple[str, ...]:
        """The products that the rule names."""
        return ()

    def to_json(self) -> dict[str, Any]:
        """Return the rule as JSON-compatible data, which `rule_from_json` reads."""
        entries = {"rule": type(self).__name__, **asdict(self)}
        unset = [name for name in ("group", "zone", "priority") if entries.get(name) is None]
        return {name: value for name, value in entries.items() if name not in unset}

    @abstractmethod
    def _validate(self) -> None:
        """Check and normalize the fields that a subclass adds."""

    @abstractmethod
    def _describe(self) -> str:
        """Return the rule's description, without its group and zone."""

    def _set_fields(self, **values: object) -> None:
        """Store validated values, although the dataclass is frozen."""
        for name, value in values.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class PrioritizedRule(Rule):
    """A rule over several prices. A `priority` makes it soft: a higher number gives way first."""

    priority: int | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.priority is not None:
            self._set_fields(priority=check_integer("priority", self.priority, 0, MAX_PRIORITY))

    @property
    def rank(self) -> int:
        """0 for a hard rule, and `priority` + 1 for a soft one."""
        return 0 if self.priority is None else self.priority + 1


class RuleClash(ValueError):
    """No price satisfies all the rules. The message names a smallest conflicting subset."""


def check_product_name(value: object, kind: str = "product") -> str:
    """Return the name of a product, group or zone as a string. Integers are accepted."""
    if value is None or isinstance(value, bool | float | list | tuple | dict | set) or value == "":
        raise ValueError(f"A {kind}'s name must be text, not {value!r}.")
    return str(value)


def check_fraction(name: str, value: Any, minimum: float, maximum: float) -> float:
    """Return `value` as a float in [minimum, maximum]. A larger one is reported as a percentage."""
    result = check_float(name, value, minimum)
    if result > maximum:
        raise ValueError(f"{name} is a share, not a percentage: write 0.1 for 10%, not {result:g}.")
    return result


@lru_cache(maxsize=4096)
def quote_name(name: str) -> str:
    """Return `name` in double quotes, with control characters escaped."""
    return f'"{escape_control_characters(name)}"'


def format_money(amount: float) -> str:
    """Format `amount` with two decimals, or with more if it has them."""
    if math.isclose(amount, round(amount, 2), rel_tol=1e-12):
        return f"{amount:.2f}"
    return f"{amount:.{MAX_DECIMALS if abs(amount) < 0.01 else 4}f}".rstrip("0").rstrip(".")


def format_percent(fraction: float) -> str:
    """Format 0.075 as "7.5%"."""
    return f"{100 * fraction:.6g}%"


def format_list(items: Iterable[str], conjunction: str = "and", max_items: int = 8) -> str:
    """Format `items` as "a, b and c", truncated to `max_items`."""
    texts = list(items)
    if len(texts) > max_items:
        texts[max_items - 1 :] = [f"{len(texts) - max_items + 1} more"]
    return f"{', '.join(texts[:-1])} {conjunction} {texts[-1]}" if texts[:-1] else texts[-1]
