"""Reads a plan for the coming period: covariates, costs and promotional prices."""

import os
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.common.validation import format_suggestion
from pricing.estimation.prediction import PeriodPlan
from pricing.estimation.series_lookup import (
    PRODUCT_ROLES,
    STORE_ROLES,
    find_column,
    find_data_rows,
    gather_series_values,
    list_headings,
    match_rows_to_series,
    parse_amounts,
)
from pricing.numerics.segments import fill_nan
from pricing.sales.history import Covariate, SalesHistory
from pricing.sales.options import ReadOptions, parse_column_value_pairs
from pricing.tables import cells
from pricing.tables.headers import find_matching_columns, normalize_label
from pricing.tables.sources import Column, RawTable, open_table
from solvers.arrays import FloatArray, IntArray

AMOUNT_ROLES = ("cost", "promo_price", "competitor")


class Plan(NamedTuple):
    """The inputs of demand in the coming period, and each series' planned cost or NaN."""

    period: PeriodPlan
    cost: FloatArray

    def select(self, indices: IntArray) -> "Plan":
        """Return the plan of the series at `indices`."""
        period = PeriodPlan._make(
            [
                {name: values[indices] for name, values in self.period.covariates.items()},
                *(None if values is None else values[indices] for values in self.period[1:]),
            ]
        )
        return Plan(period, self.cost[indices])


def read_plan(history: SalesHistory, plan: Any, read_options: ReadOptions) -> Plan:
    """Return `plan` as arrays over the series of `history`.

    Args:
        plan: None; a file or DataFrame with a row for each product or store that it concerns;
            values for all series, as a mapping or "COLUMN=VALUE"; or a list of these, in which
            later entries override earlier ones.

    Raises:
        ValueError: The plan has an unknown column, product or category, or an invalid value.
    """
    unset = np.full(len(history.catalogue.product), np.nan)
    amounts = dict.fromkeys(AMOUNT_ROLES, unset)
    covariates: dict[str, FloatArray] = {}
    for part in plan if isinstance(plan, list | tuple) else [] if plan is None else [plan]:
        table = _open_plan(part, history, read_options)
        is_data = find_data_rows(table, history)
        rows = match_rows_to_series(table, is_data, history)
        for role in AMOUNT_ROLES:
            if column := find_column(table, list_headings(history, role)):
                values = parse_amounts(
                    column.select(is_data),
                    read_options.decimal,
                    table.separator,
                    allow_zero=role == "cost",
                )
                amounts[role] = fill_nan(gather_series_values(values, rows), amounts[role])
        for heading in _list_covariate_headings(history):
            if column := find_column(table, [heading]):
                terms = [term for term in history.sales.covariates if term.column == heading]
                for name, values in _parse_covariate(
                    column.select(is_data), terms, read_options.decimal, table.separator
                ):
                    previous = covariates.get(name, unset)
                    covariates[name] = fill_nan(gather_series_values(values, rows), previous)
    promo_prices, competitor_prices = (
        None if np.isnan(amounts[role]).all() else amounts[role]
        for role in ("promo_price", "competitor")
    )
    return Plan(PeriodPlan(covariates, promo_prices, competitor_prices), amounts["cost"])


def _list_covariate_headings(history: SalesHistory) -> list[str]:
    return list(dict.fromkeys(covariate.column for covariate in history.sales.covariates))


def _open_plan(plan: Any, history: SalesHistory, read_options: ReadOptions) -> RawTable:
    """Return one plan as a table, after checking its headings."""
    roles = AMOUNT_ROLES if "competitor" in history.import_summary.columns else AMOUNT_ROLES[:2]
    amount_headings = (heading for role in roles for heading in list_headings(history, role))
    headings = list(dict.fromkeys([*_list_covariate_headings(history), *amount_headings]))

    def is_header(row: Sequence[str]) -> bool:
        return any(find_matching_columns(heading, row) for heading in headings)

    def build_heading_error(source: str, name: str) -> ValueError:
        return ValueError(
            f'{source} names "{name}", not a covariate. {format_suggestion(name, headings)} '
            "To plan another column of the sales, name it in `promo` or `covariates`."
        )

    is_path = isinstance(plan, os.PathLike) or (isinstance(plan, str) and "=" not in plan)
    if not is_path and not isinstance(plan, pd.DataFrame):
        values = dict(parse_column_value_pairs("plan", plan))
        for name in values:
            if not is_header([name]):
                raise build_heading_error("The plan", name)
        return open_table(pd.DataFrame([values]), is_header)._replace(source="The plan")

    table = open_table(plan, is_header, read_options.encoding)
    if not is_header(table.headings):
        raise ValueError(f"{table.source} needs a column to plan: {' or '.join(headings)}.")
    keys = [key for role in (*PRODUCT_ROLES, *STORE_ROLES) for key in list_headings(history, role)]
    others = [heading for heading in table.headings if heading and not is_header([heading])]
    # Otherwise a promotion for one product, under a misspelled heading, would apply to all.
    if others and not any(find_matching_columns(key, others) for key in keys):
        raise ValueError(
            f'{table.source}: "{others[0]}" is not a covariate. If it names the products '
            'or stores, head it "product" or "store".'
        )
    for heading in others:
        if normalize_label(heading) == "price":
            raise ValueError(
                f'{table.source} has a "price" column. Head it "promo_price" for a promotion, or '
                "give regular prices in `prices` of forecast."
            )
        is_key = any(find_matching_columns(key, [heading]) for key in keys)
        if not is_key and get_close_matches(normalize_label(heading), headings, cutoff=0.8):
            raise build_heading_error(table.source, heading)
    return table


def _parse_covariate(
    column: Column, terms: Sequence[Covariate], decimal: str | None, separator: str
) -> Iterator[tuple[str, FloatArray]]:
    """Yield the name of each of a column's `terms`, and its value in each row: NaN if empty."""
    nan_if_empty = np.where(column.match_rows(""), np.nan, 0.0)
    if terms[0].category is not None:
        term_by_category = {normalize_label(term.category): term for term in terms}
        texts = column.get_texts().map(normalize_label)
        if (is_unknown := ~texts.isin(["", *term_by_category]).to_numpy()).any():
            suggestion = format_suggestion(texts[is_unknown].iloc[0], term_by_category)
            raise column.build_error(is_unknown, f"never occurs in the sales. {suggestion}")
        for category, term in term_by_category.items():
            yield term.name, (texts == category).to_numpy()[column.codes] + nan_if_empty
    elif terms[0].is_promotion:
        yield terms[0].name, cells.parse_flags(column) + nan_if_empty
    else:
        yield terms[0].name, cells.parse_quantities(column, decimal, separator)
