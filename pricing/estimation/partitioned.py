"""A two-stage fit of a partitioned history, whose memory follows the largest partition.

The parameters that all series share are estimated from a hashed sample of whole nests. The passes
of that fit are recorded and then replayed on each partition, which so needs only one task.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.estimation.backtest import run_backtest
from pricing.estimation.fitting import DemandFit, FitOptions, PassCall, fit_partitions
from pricing.estimation.partition import PartitionFit
from pricing.numerics.segments import Segments
from pricing.sales.history import SalesHistory, SalesPanel, SeriesTable
from pricing.sales.partitioned import PartitionedHistory
from solvers.arrays import BoolArray

SAMPLE_ROWS = 1_500_000

_logger = logging.getLogger(__name__)


class Fitter(NamedTuple):
    """The result of the first stage.

    Attributes:
        sample_fit: The fit of the sample, which is the whole history if that is one partition.
        fit: Returns the fit of a partition. Pass this alone to a task: it is small.
    """

    sample_fit: DemandFit
    fit: Callable[[SalesHistory], DemandFit]

    def describe(self, overview: SalesHistory) -> DemandFit:
        """Return a fit whose messages and `attrs`, but not whose arrays, concern `overview`."""
        return self.sample_fit._replace(history=overview)


def estimate_fitter(
    history: PartitionedHistory, options: FitOptions, for_revenue: bool = False
) -> Fitter:
    """Estimate the shared parameters. The arguments and errors are those of `fit_partitions`."""
    _logger.info("Fitting %d series", len(history.overview.catalogue.product))
    if len(history.partitions) == 1:
        (fit,) = fit_partitions([history.overview], options, for_revenue=for_revenue)
        return Fitter(fit, lambda _: fit)
    is_sampled = _select_sample(history.overview)
    masks = [is_sampled[indices] for indices in history.series_indices]
    sample = _concatenate_histories(history.partitions.map(SalesHistory.select, masks))
    calls: list[PassCall] = []
    (fit,) = fit_partitions([sample], options, for_revenue=for_revenue, recorded_calls=calls)
    return Fitter(fit, partial(_replay_passes, calls, options.seed))


def build_fit_table(
    history: PartitionedHistory, options: FitOptions
) -> tuple[Fitter, pd.DataFrame]:
    """Fit and backtest the history, and return a row for each series, as `pricing.fit` does."""
    fitter = estimate_fitter(history, options)
    fit = fitter.sample_fit
    backtest = run_backtest(fit.history, fit.model, options.seed)
    fitter = fitter._replace(sample_fit=fit._replace(backtest=backtest))
    tables = history.partitions.map(partial(_build_partition_table, fitter.fit))
    order = np.argsort(np.concatenate(history.series_indices))
    table = pd.concat(tables).iloc[order].reset_index(drop=True)
    table.attrs = fitter.describe(history.overview).build_attrs()
    return fitter, table


def _build_partition_table(
    fit: Callable[[SalesHistory], DemandFit], partition: SalesHistory
) -> pd.DataFrame:
    return fit(partition).build_table()


def _replay_passes(calls: Sequence[PassCall], seed: int, history: SalesHistory) -> DemandFit:
    partition = PartitionFit(history, seed)
    for method, arguments in calls[:-1]:
        method(partition, *arguments)
    finish_fit, arguments = calls[-1]
    fit: DemandFit = finish_fit(partition, *arguments)
    return fit


def _select_sample(overview: SalesHistory) -> BoolArray:
    """Return a mask of whole nests with about `SAMPLE_ROWS` rows, chosen by their labels alone."""
    catalogue = overview.catalogue
    nests = [
        group or product for group, product in zip(catalogue.group, catalogue.product, strict=True)
    ]
    labels = pd.DataFrame({"nest": nests, "store": catalogue.store})
    hashes = pd.util.hash_pandas_object(labels, index=False).to_numpy()
    rank = min(SAMPLE_ROWS // len(overview.calendar.starts), len(hashes) - 1)
    return np.asarray(hashes <= np.partition(hashes, rank)[rank])


def _concatenate_histories(parts: Sequence[SalesHistory]) -> SalesHistory:
    """Join histories that share a calendar and covariates, and no product or group."""

    def join(fields: Sequence[Any]) -> Any:
        return list(chain(*fields)) if isinstance(fields[0], list) else np.concatenate(fields)

    def join_codes(name: str) -> Any:
        codes = [getattr(part.catalogue, name) for part in parts]
        offsets = np.cumsum([0, *(x.max(initial=-1) + 1 for x in codes[:-1])])
        return join([x + offset * (x >= 0) for x, offset in zip(codes, offsets, strict=True)])

    panels = [part.sales for part in parts]
    catalogue = SeriesTable(*map(join, zip(*(part.catalogue for part in parts), strict=True)))
    row_counts = join([panel.series.count_rows() for panel in panels])
    series = Segments(np.repeat(np.arange(len(row_counts)), row_counts), len(row_counts))
    covariates = [
        columns[0]._replace(values=join([column.values for column in columns]))
        for columns in zip(*(panel.covariates for panel in panels), strict=True)
    ]
    arrays = map(join, zip(*(panel[1:-1] for panel in panels), strict=True))
    return parts[0]._replace(
        catalogue=catalogue._replace(
            product_code=join_codes("product_code"), group_code=join_codes("group_code")
        ),
        sales=SalesPanel._make([series, *arrays, covariates]),
    )
