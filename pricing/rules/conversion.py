"""Conversion of user arguments and saved JSON to rule objects."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from pricing.common.files import PathLike
from pricing.common.validation import format_suggestion
from pricing.rules import category, joint
from pricing.rules.base import Rule
from pricing.rules.single import ProductRule

Rules = Rule | Iterable[Rule] | Mapping[str, Any] | PathLike | None

_RULE_CLASSES: dict[str, type[Rule]] = {
    **{cls.__name__: cls for cls in ProductRule.__subclasses__()},
    "Gap": joint.Gap,
    "BasketCap": joint.BasketCap,
    "LinearRule": joint.LinearRule,
    "SizeDiscount": category.SizeDiscount,
    "Target": category.Target,
}


def resolve_rules(rules: Rules) -> tuple[Rule, ...]:
    """Return the rules in one rule, an iterable, a rules file, or a dict with its structure."""
    if rules is None:
        return ()
    if isinstance(rules, str | os.PathLike | Mapping):
        from pricing.rules.config import parse_rules, read_rules

        return parse_rules(rules, "rules") if isinstance(rules, Mapping) else read_rules(rules)
    resolved = tuple(rules) if isinstance(rules, Iterable) else (rules,)
    for rule in resolved:
        if not isinstance(rule, Rule):
            raise ValueError(
                f"rules must be rules such as MinMargin(0.2), or a rules file, not {rule!r:.60}."
            )
    return resolved


def rule_from_json(entries: Any) -> Rule:
    """Return the rule that `Rule.to_json` serialized."""
    try:
        fields = dict(entries)
        name = str(fields.pop("rule"))
        if name not in _RULE_CLASSES:
            raise ValueError(
                f'There is no rule called "{name}". {format_suggestion(name, _RULE_CLASSES)}'
            )
        return _RULE_CLASSES[name](**fields)
    except (TypeError, KeyError):
        raise ValueError(f"{entries!r:.80} does not describe a rule.") from None
