"""Rules over a whole category, which need the columns of a sales file and a demand model."""

from dataclasses import dataclass
from datetime import date

from pricing.common.validation import check_float, format_suggestion
from pricing.rules.base import PrioritizedRule, check_fraction, format_list, format_percent

METRICS = ("price_index", "margin_rate", "revenue", "units")


@dataclass(frozen=True)
class SizeDiscount(PrioritizedRule):
    """Within a brand, group and store, each larger size is at least `share` cheaper per unit."""

    share: float

    def _validate(self) -> None:
        self._set_fields(share=check_fraction("A size discount", self.share, 0, 0.99))

    def _describe(self) -> str:
        return f"the size rule of {format_percent(self.share)} less per unit"


@dataclass(frozen=True)
class Target(PrioritizedRule):
    """Bounds on a total over the catalogue, or over one `group` or `zone`.

    Args:
        metric: "price_index", "revenue" or "units", as a ratio to its value at current prices; or
            "margin_rate", which is profit / revenue. The index weights each series by its expected
            units at current prices.
        at_least, at_most: The bounds. Give either or both.
        base_date: A date or a period number, whose regular prices replace the current ones in the
            ratio's denominator.
    """

    metric: str
    at_least: float | None = None
    at_most: float | None = None
    base_date: date | str | int | None = None

    @property
    def has_fixed_base(self) -> bool:
        """Whether the metric's meaning stays the same as prices change, so steps add up to it."""
        return self.metric == "margin_rate" or self.base_date is not None

    def _validate(self) -> None:
        if self.metric not in METRICS:
            suggestion = format_suggestion(str(self.metric), METRICS)
            raise ValueError(f'There is no metric called "{self.metric}". {suggestion}')
        if self.at_least is None and self.at_most is None:
            raise ValueError("A target needs at_least, at_most or both.")
        for name in ("at_least", "at_most"):
            if (bound := getattr(self, name)) is not None:
                self._set_fields(**{name: self._check_bound(name, bound)})
        if self.at_least is not None and self.at_most is not None:
            check_float("at_most", self.at_most, self.at_least)
        if self.base_date is not None:
            self._set_fields(base_date=self._check_base_date())

    def _check_bound(self, name: str, bound: float) -> float:
        if self.metric == "margin_rate":
            return check_fraction(name, bound, -1, 1)
        if (ratio := check_float(name, bound, 0)) >= 50:
            raise ValueError(f"{name} is a ratio: write 1.02 for a rise of 2%, not {ratio:g}.")
        return ratio

    def _check_base_date(self) -> str | int:
        if self.metric == "margin_rate":
            raise ValueError("A margin_rate is not a ratio to earlier prices. Remove base_date.")
        if type(self.base_date) is int:
            return self.base_date
        try:
            return date.fromisoformat(str(self.base_date)[:10]).isoformat()
        except ValueError:
            raise ValueError(
                f"base_date must be a date such as 2026-01-05, or a period number, "
                f"not {self.base_date!r:.40}."
            ) from None

    def _describe(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        clauses = (f"{name} {bound:.6g}" for name, bound in bounds.items() if bound is not None)
        base = "" if self.base_date is None else f" against {self.base_date}"
        return f"the target of {format_list(clauses)} for {self.metric}{base}"
