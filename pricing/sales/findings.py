"""The record of an import: which columns were read, and what validation found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from pricing.sales.options import OPTIONAL_CHECKS
from pricing.tables.table import FILE_STRIDE, MAX_LISTED_ROWS, format_rows
from solvers.arrays import IntArray

Action = Literal["repaired", "skipped", "held", "noted"]
MAX_RECORDED_ROWS = 100
ROWS, COUNT, PLURAL = "{rows}", "{count}", "{s}"
"""Placeholders in the message of a finding, which are filled in once all its rows are known."""


class Finding(NamedTuple):
    """The result of one validation check. A check that refuses the file raises ValueError instead.

    Attributes:
        check: The name of the check, such as "price_outlier".
        action: Whether the rows were repaired or skipped, their series held, or nothing changed.
        message: Complete sentences that name the rows and the option.
        rows: The first affected row numbers, as a spreadsheet shows them.
        row_count: The number of affected rows, which may exceed `len(rows)`.
        option: The parameter that overrides the check, or "".
    """

    check: str
    action: Action
    message: str
    rows: tuple[int, ...] = ()
    row_count: int = 0
    option: str = ""


class ImportSummary(NamedTuple):
    """What was read, for the user to verify.

    Attributes:
        source: The file name, or "The table" for a DataFrame.
        row_count: The number of rows below the header.
        columns: The heading that fills each role. Several are separated by ", ".
        skipped: The number of skipped rows, by reason.
        notes: The messages of the findings, except those that only count unusable rows.
        findings: The results of validation, in the order of the checks.
    """

    source: str
    row_count: int
    columns: dict[str, str]
    skipped: dict[str, int]
    notes: list[str]
    findings: list[Finding]


class _Entry(NamedTuple):
    """The part of a finding that differs between partitions of one file."""

    row_numbers: IntArray
    total: int
    detail: str
    reason: str


@dataclass
class ImportLog:
    """Collects findings while a table is read. The logs of a file's partitions can be merged."""

    source: str
    row_count: int
    skip_checks: Sequence[str] = ()
    file_names: Sequence[str] = ()
    columns: dict[str, str] = field(default_factory=dict)
    entries: dict[Finding, _Entry] = field(default_factory=dict)

    def is_enabled(self, check: str) -> bool:
        """Return whether the user has left `check` on."""
        return check not in self.skip_checks

    def format_rows(self, row_numbers: IntArray, row_count: int = 0) -> str:
        """Return a list such as "rows 4, 9 and 20 more", of at least `row_count` rows."""
        first = np.unique(_take_smallest(row_numbers))[:MAX_LISTED_ROWS]
        is_short = len(first) < MAX_LISTED_ROWS  # An unpivoted row is repeated.
        count = len(first) if is_short else max(row_count, len(row_numbers))
        return format_rows(first, count, self.file_names)

    def record(
        self,
        check: str,
        action: Action,
        message: str,
        row_numbers: IntArray | None = None,
        option: str = "",
        *,
        detail: str = "",
        count: int | None = None,
        reason: str = "",
    ) -> None:
        """Add a finding, or extend the one with the same check, action and message.

        Args:
            check, action: As in `Finding`.
            message: Text in which ROWS stands for the rows, and COUNT for `count`.
            row_numbers: The affected rows.
            option: The overriding parameter. By default it is `skip_checks`, for optional checks.
            detail: A sentence to append, such as an example.
            count: By default, the number of rows.
            reason: The key under which the rows count as skipped.
        """
        numbers = row_numbers if row_numbers is not None else np.empty(0, dtype=np.int64)
        entry = _Entry(_take_smallest(numbers), count or len(numbers), detail, reason)
        self._add_entry(Finding(check, action, message, option=option), entry)

    def record_skipped(
        self, reason: str, row_numbers: IntArray, check: str = "unusable_rows", detail: str = ""
    ) -> None:
        """Count rows as skipped and add a finding, unless there are none."""
        if len(row_numbers):
            message = f"Skipped {COUNT} row{PLURAL}: {reason} ({ROWS})."
            self.record(check, "skipped", message, row_numbers, detail=detail, reason=reason)

    def merge(self, other: "ImportLog") -> None:
        """Add the findings of another part of the same file."""
        for finding, entry in other.entries.items():
            self._add_entry(finding, entry)

    def build_error(self, check: str, message: str) -> ValueError:
        """Return the error with which an optional check refuses the file."""
        return ValueError(f"{self.source}: {message} {format_override(check)}")

    def build_empty_error(self) -> ValueError:
        """Return the error for a file whose rows were all skipped."""
        skipped = self.build_summary().skipped
        reasons = "".join(f"; {count:,} skipped: {reason}" for reason, count in skipped.items())
        return ValueError(f"{self.source} has no usable rows of sales{reasons}.")

    def build_summary(self) -> ImportSummary:
        """Return the findings so far, with their messages completed."""
        findings = [self._complete_finding(*item) for item in self.entries.items()]
        return ImportSummary(
            self.source,
            self.row_count,
            dict(self.columns),
            {entry.reason: entry.total for entry in self.entries.values() if entry.reason},
            [finding.message for finding in findings if finding.check != "unusable_rows"],
            findings,
        )

    def _add_entry(self, finding: Finding, entry: _Entry) -> None:
        if earlier := self.entries.get(finding):
            numbers = _take_smallest(np.r_[earlier.row_numbers, entry.row_numbers])
            entry = earlier._replace(row_numbers=numbers, total=earlier.total + entry.total)
        self.entries[finding] = entry

    def _complete_finding(self, finding: Finding, entry: _Entry) -> Finding:
        message = finding.message.replace(ROWS, self.format_rows(entry.row_numbers, entry.total))
        message = message.replace(COUNT, f"{entry.total:,}").replace(
            PLURAL, "s" * (entry.total != 1)
        )
        can_skip = not finding.option and finding.check in OPTIONAL_CHECKS
        sentences = message, entry.detail, format_override(finding.check) * can_skip
        return finding._replace(
            message=" ".join(filter(None, sentences)),
            rows=tuple(dict.fromkeys((entry.row_numbers % FILE_STRIDE).tolist())),
            row_count=entry.total if len(entry.row_numbers) else 0,
            option="skip_checks" if can_skip else finding.option,
        )


def _take_smallest(row_numbers: IntArray) -> IntArray:
    if len(row_numbers) > MAX_RECORDED_ROWS:
        row_numbers = np.partition(row_numbers, MAX_RECORDED_ROWS)[:MAX_RECORDED_ROWS]
    return np.sort(row_numbers)


def format_override(check: str) -> str:
    """Return the sentence that says how to turn a check off."""
    return f'`skip_checks="{check}"` turns this check off.'


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun in the matching number, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('s') else 's'}"
