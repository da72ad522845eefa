"""Targets and the cap on changes across partitions."""

from functools import partial

import numpy as np
import pytest

from pricing import RuleClash
from pricing.common.partitions import Partitions, Workspace
from pricing.estimation.fitting import FitOptions, fit_history
from pricing.estimation.plans import read_plan
from pricing.recommendation.constraints import build_rule_set
from pricing.recommendation.options import RecommendationOptions
from pricing.recommendation.pipeline import PartitionTask, price_partitions
from pricing.sales.options import ReadOptions
from pricing.sales.partitioned import PartitionedHistory
from pricing.sales.reading import read_history
from pricing.sales.synthetic_chain import generate_chain

FIT = partial(fit_history, options=FitOptions("constant-elasticity"), tested=False)


@pytest.fixture
def price_in_partitions(tmp_path):
    rng = np.random.default_rng(0)
    rows = generate_chain(3, 3, rng).simulate_history(60, rng)
    rows.loc[rows["category"] == "orange juice", "cost"] *= 1.3
    history, workspace = read_history(rows, ReadOptions()), Workspace(tmp_path, jobs=1)
    groups = np.array(history.catalogue.group)
    masks = [groups == group for group in np.unique(groups)]
    paths = [workspace.store_value(history.select(mask)) for mask in masks]
    indices = list(map(np.flatnonzero, masks))
    partitioned = PartitionedHistory(Partitions(paths, workspace), history, indices)

    def price_history(rules, **options):
        options = RecommendationOptions(rules=rules, **options).validate()
        plan, is_holdout = (
            read_plan(history, None, ReadOptions()),
            np.zeros(len(groups), dtype=bool),
        )
        task = PartitionTask(options, build_rule_set(history, rules), plan, is_holdout)
        return price_partitions(partitioned, FIT, task)[0]

    return price_history


def test_a_shared_target_earns_more_than_the_same_target_in_each_group(price_in_partitions):
    target = {"metric": "price_index", "at_most": 0.98}
    shared = price_in_partitions({"targets": target}, policy="greedy")
    targets = [target | {"group": group} for group in shared["group"].unique()]
    apart = price_in_partitions({"targets": targets}, policy="greedy")
    assert 0.978 < shared.attrs["targets"][0]["value"] <= 0.98 + 1e-9
    assert [result["is_met"] for result in apart.attrs["targets"]] == [True] * 3
    assert shared["expected_profit"].sum() > 1.002 * apart["expected_profit"].sum()


def test_the_cap_a_target_and_a_gap_hold_together(price_in_partitions):
    gap = {"dearer": "Sunny 1 l #1", "cheaper": "Own brand 1 l #1", "ratio": 1.1}
    rules = {"gaps": gap, "targets": {"metric": "units", "at_least": 1.01}}
    sheet = price_in_partitions(rules, max_changes=25, min_change=0.01)
    assert 15 <= (sheet["change"] != 0).sum() <= 25
    assert sheet.attrs["targets"][0]["is_met"]
    assert sheet["reason"].str.contains("cap of 25").any()
    prices = sheet.pivot(index="store", columns="product", values="price")
    assert (prices[gap["dearer"]] >= 1.1 * prices[gap["cheaper"]] - 1e-9).all()


def test_a_target_out_of_reach_gives_the_nearest_value(price_in_partitions):
    target = {"metric": "price_index", "at_most": 0.5}
    with pytest.raises(RuleClash, match=r"in one period is 0\.90"):
        price_in_partitions({"targets": target})
    sheet = price_in_partitions({"targets": target | {"priority": 1}})
    assert "These prices reach 0.90" in sheet.attrs["notes"][-1]
