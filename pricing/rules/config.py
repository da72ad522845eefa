"""The schema of the rules file, which is also the `[rules]` table of a scenario."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    StrictBool,
    StrictInt,
    model_validator,
)

from pricing.common.files import PathLike
from pricing.common.schema import ONE_OR_MORE, ConfigModel, read_toml, validate_config
from pricing.rules.base import Rule, check_product_name
from pricing.rules.category import SizeDiscount, Target
from pricing.rules.joint import BasketCap, Gap, LinearRule
from pricing.rules.single import (
    Ceiling,
    CompetitorRatio,
    CurrencyUnit,
    Endings,
    Floor,
    Frozen,
    Ladder,
    MaxChange,
    MinMargin,
)


def _parse_weights(entry: Any) -> Any:
    if isinstance(entry, list):
        names = [check_product_name(name) for name in entry]
        return {name: names.count(name) for name in names}
    return entry


def _parse_band(entry: Any) -> Any:
    if not isinstance(entry, list | tuple) or len(entry) != 2:
        raise ValueError(
            f"should be a lower and an upper ratio, like [0.95, 1.05], not {entry!r:.40}."
        )
    return entry


def _build_validator(rule_class: Any) -> AfterValidator:
    """Return a validator that constructs `rule_class`, so that its error names the key."""

    def check_value(value: Any) -> Any:
        rule_class(value)
        return value

    return AfterValidator(check_value)


Number = Annotated[float, Field(strict=True)]
Priority = Annotated[StrictInt, Field(ge=0)]
Numbers = Annotated[list[Number], ONE_OR_MORE]
ProductName = Annotated[str, BeforeValidator(check_product_name)]
GroupName = Annotated[str, BeforeValidator(partial(check_product_name, kind="group"))]
ZoneName = Annotated[str, BeforeValidator(partial(check_product_name, kind="zone"))]
Weights = Annotated[dict[ProductName, Number], BeforeValidator(_parse_weights)]


class _RuleTable(ConfigModel):
    @model_validator(mode="after")
    def _validate_rules(self) -> Self:
        self.build_rules()
        return self

    @abstractmethod
    def build_rules(self) -> tuple[Rule, ...]:
        """Return the rules that this table defines."""


class _SinglePriceTable(_RuleTable):
    """The keys allowed at the top level and under one product, group or zone."""

    min: Annotated[Number, _build_validator(Floor)] | None = None
    max: Annotated[Number, _build_validator(Ceiling)] | None = None
    min_margin: Annotated[Number, _build_validator(MinMargin)] | None = None
    max_change: Annotated[Number, _build_validator(MaxChange)] | None = None
    ladder: Annotated[Numbers, _build_validator(Ladder)] | None = None
    endings: Annotated[Numbers, _build_validator(Endings)] | None = None
    endings_every: Number | None = None
    currency_unit: Annotated[Number, _build_validator(CurrencyUnit)] | None = None
    competitor_ratio: Annotated[tuple[Number, Number], BeforeValidator(_parse_band)] | None = None

    def _build_single_rules(self, product: str | None) -> Iterator[Rule]:
        settings: list[tuple[Any, Any]] = [
            (Floor, self.min),
            (Ceiling, self.max),
            (MinMargin, self.min_margin),
            (MaxChange, self.max_change),
            (Ladder, self.ladder),
            (CurrencyUnit, self.currency_unit),
        ]
        yield from (
            rule_class(value, product) for rule_class, value in settings if value is not None
        )
        if self.competitor_ratio is not None:
            yield CompetitorRatio(*self.competitor_ratio, product)
        if self.endings is not None:
            yield Endings(self.endings, product, self.endings_every)
        elif self.endings_every is not None:
            raise ValueError('"endings_every" needs "endings" beside it.')


class _ProductTable(_SinglePriceTable):
    frozen: StrictBool = False

    def build_rules(self, product: str | None = None) -> tuple[Rule, ...]:
        return (*self._build_single_rules(product), *([Frozen(product)] if self.frozen else []))


class _GroupTable(_ProductTable):
    size_discount: Annotated[Number, _build_validator(SizeDiscount)] | None = None
    size_priority: Priority | None = None

    def build_rules(self, product: str | None = None) -> tuple[Rule, ...]:
        rules = super().build_rules()
        if self.size_discount is not None:
            return (*rules, SizeDiscount(self.size_discount, priority=self.size_priority))
        if self.size_priority is not None:
            raise ValueError('"size_priority" needs "size_discount" beside it.')
        return rules


class _ZoneTable(_GroupTable):
    products: dict[ProductName, _ProductTable] = Field(default_factory=dict)
    groups: dict[GroupName, _GroupTable] = Field(default_factory=dict)

    def build_rules(self, product: str | None = None) -> tuple[Rule, ...]:
        rules = list(super().build_rules())
        for name, table in self.products.items():
            rules += table.build_rules(name)
        for name, table in self.groups.items():
            rules += (replace(rule, group=name) for rule in table.build_rules())
        return tuple(rules)


class _JointTable(_RuleTable):
    zone: ZoneName | None = None
    priority: Priority | None = None


class _TargetTable(_JointTable):
    metric: str
    at_least: Number | None = None
    at_most: Number | None = None
    group: GroupName | None = None
    base_date: StrictInt | str | InstanceOf[date] | None = None

    def build_rules(self) -> tuple[Rule, ...]:
        return (Target(**dict(self)),)


class _GapTable(_JointTable):
    dearer: ProductName
    cheaper: ProductName
    ratio: Number = 1.0
    amount: Number = 0.0
    max_ratio: Number | None = None
    max_amount: Number | None = None

    def build_rules(self) -> tuple[Rule, ...]:
        return (Gap(**dict(self)),)


class _BasketTable(_JointTable):
    weights: Weights
    cap: Number | None = None
    max_rise: Number | None = None

    def build_rules(self) -> tuple[Rule, ...]:
        return (BasketCap(**dict(self)),)


class _LinearTable(_JointTable):
    weights: Weights
    at_least: Number | None = None
    at_most: Number | None = None

    def build_rules(self) -> tuple[Rule, ...]:
        return (LinearRule(**dict(self)),)


class RulesConfig(_ZoneTable):
    """A whole rules file. `build_rules()` returns its rules."""

    zones: dict[ZoneName, _ZoneTable] = Field(default_factory=dict)
    targets: Annotated[list[_TargetTable], ONE_OR_MORE] = Field(default_factory=list)
    gaps: Annotated[list[_GapTable], ONE_OR_MORE] = Field(default_factory=list)
    baskets: Annotated[list[_BasketTable], ONE_OR_MORE] = Field(default_factory=list)
    linear: Annotated[list[_LinearTable], ONE_OR_MORE] = Field(default_factory=list)

    def build_rules(self, product: str | None = None) -> tuple[Rule, ...]:
        rules = list(super().build_rules())
        for name, zone in self.zones.items():
            rules += (replace(rule, zone=name) for rule in zone.build_rules())
        for table in (*self.gaps, *self.baskets, *self.linear, *self.targets):
            rules += table.build_rules()
        return tuple(rules)


def read_rules(path: PathLike) -> tuple[Rule, ...]:
    """Read the rules in the TOML file at `path`.

    Raises:
        ValueError: The file is not valid. The message names the key.
    """
    return parse_rules(read_toml(path), path)


def parse_rules(entries: Any, source: object) -> tuple[Rule, ...]:
    """Return the rules in a mapping with the structure of a rules file. Errors name `source`."""
    return validate_config(RulesConfig, dict(entries), source).build_rules()
