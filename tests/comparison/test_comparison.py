import json
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from pricing import compare_solvers, simulate, write_comparison
from pricing.comparison.families import FAMILIES
from pricing.comparison.problems import ProblemClass
from pricing.comparison.results import Comparison
from pricing.comparison.scenarios import record_scenario_problems
from solvers import Backend, Polytope, PolytopeSolver, SolverError, TimeLimitError, read_problem
from solvers.backends.highs import Highs

FEATURES = {
    "kind": "features",
    "polytope": {"dimension": 3, "lower": 0, "upper": 1},
    "theta": [1, 2, 3],
}
QUICK = {"backends": [], "exact": False, "problems": 2, "time_limit": 60}


class LowerCorner(Backend):
    def linear(self, c):
        return self.polytope.lower


@pytest.mark.skipif(not find_spec("pyscipopt"), reason="needs the exact extra")
def test_every_method_is_measured_against_the_proven_optimum():
    comparison = compare_solvers(backends=["pulp"], sizes=[2], problems=2, time_limit=60)
    summary = comparison.summary.set_index(["problem", "method", "backend"]).sort_index()
    assert set(comparison.summary["problem"]) == set(ProblemClass)
    assert set(summary.loc["OFUL on features"].index) == {
        ("vertex search", "highs"),
        ("vertex search", "pulp"),
        ("SOCP alone", "highs"),
        ("box, 2d LPs", "highs"),
        ("branch and bound", "scip"),
    }
    assert summary.loc["concave QP"].index.tolist() == [("QP", "highs")], "PuLP would add nothing"
    solves = comparison.solves
    assert solves["proven"].all()
    assert solves["violation"].max() <= 1e-6
    assert solves["seconds"].min() > 0
    is_heuristic = solves["method"].isin(["SOCP alone", "box, 2d LPs"])
    assert solves["gap"][~is_heuristic].abs().max() <= 1e-6
    assert solves["gap"][is_heuristic].max() > 0.01
    assert (solves["method"] == "exact roots").sum() == 4


def test_without_scip_a_gap_is_only_an_upper_limit(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyscipopt", None)
    monkeypatch.delitem(sys.modules, "solvers.backends.scip", raising=False)
    outcome = cli("compare-solvers", "--sizes", "3", "--problems", 1, "--backend", "highs")
    assert outcome.status == 0
    assert "SCIP did not take part" in outcome.out
    assert "branch and bound" not in outcome.out
    assert "≤" in outcome.out.partition("OFUL on joint prices")[2].partition("Sieved")[0]
    with pytest.raises(SolverError, match="SCIP is not installed"):
        PolytopeSolver(Polytope(lower=[0], upper=[1])).quadratic([[1]], [0], exact=True)


def test_suboptimal_backend_has_a_gap():
    comparison = compare_solvers(
        FEATURES, policies=["lints"], **QUICK | {"backends": [LowerCorner]}
    )
    default, lazy = comparison.summary.itertuples()
    assert (default.backend, default.gap, default.proven) == ("highs", pytest.approx(0), True)
    assert (lazy.backend, lazy.value, lazy.gap) == ("LowerCorner", 0, pytest.approx(1))


def test_failures_and_timeouts_are_reported_per_backend(tmp_path):
    class Broken(Backend):
        def linear(self, c):
            raise KeyError("<b>licence</b>")

    class Slow(Highs):
        def linear(self, c):
            if len(c) > 1:
                raise TimeLimitError
            return super().linear(c)

    comparison = compare_solvers(sizes=[3, 1, 2], **QUICK | {"backends": [Broken, Slow]})
    rows = comparison.summary.query("problem == 'LP'").groupby("backend")
    assert rows.get_group("highs")["solved"].tolist() == [2, 2, 2]
    assert rows.get_group("Slow")["error"].tolist() == [
        "",
        "timed out",
        "skipped after passing the time limit",
    ]
    page = write_comparison(comparison, tmp_path).read_text(encoding="utf-8")
    assert "Broken (LP) solved 0 of 6. At size 1: KeyError: &#39;&lt;b&gt;licence" in page


def test_recorded_problems_match_the_simulation():
    _, *draws = record_scenario_problems(FEATURES, 6, policies=["lints"])
    actions = simulate(FEATURES, ["lints"], rounds=6, runs=1).trace[["x1", "x2", "x3"]]
    assert np.array_equal([draw.c > 0 for draw in draws], actions)


def test_socp_matches_root_finding_on_a_price_range():
    policies = ["oful", "sieved"]
    solves = compare_solvers("price-range", policies=policies, rounds=8, **QUICK).solves
    assert set(solves["problem"]) == {"OFUL on a price range", "Sieved-Greedy on a price range"}
    values = solves.pivot(index=["problem", "number"], columns="method", values="value")
    assert values["SOCP + QP ascent"].tolist() == pytest.approx(values["exact roots"].tolist())


def test_command_loads_backend_file_and_writes_report(cli, tmp_path, browse):
    source = "from solvers.backends.highs import Highs\nclass Mine(Highs):\n"
    (tmp_path / "mine.py").write_text(source + "    def linear(self, c): return super().linear(c)")
    options = "--backend", f"{tmp_path}/mine.py:Mine", "--no-exact", "--rounds", 3, "--problems", 1
    outcome = cli("compare-solvers", "feature-polytope", *options, "--json", "--out", tmp_path)
    results, table = json.loads(outcome.out)["results"], pd.read_csv(tmp_path / "solvers.csv")
    assert {row["backend"] for row in results} == {"highs", "Mine"}
    assert [row["value"] for row in results] == pytest.approx(table["value"].tolist())
    assert len(pd.read_csv(tmp_path / "solves.csv")) == len(table)
    assert browse(tmp_path / "solvers.html").count('class="plot-container') >= 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sizes", "two"], "whole numbers"),
        (["--sizes", ""], "--sizes is empty"),
        (["--sizes", "5000"], "between 1 and 200"),
        (["--problems", 0], "problems must be"),
        (["--time-limit", "nan"], "--time-limit must be finite"),
        (["--backend", "gurobi"], "Unknown backend"),
        (["--backend", "missing.py:Mine"], "Cannot load the back end"),
        (["--backend", "json:loads"], "subclass of solvers.Backend"),
        (["--family", "simplx"], 'Did you mean "simplex"'),
        (["missing.mps"], "No such file"),
        (["--rounds", 5], "belong to a scenario"),
        (["feature-polytope", "--sizes", 3], "their own size"),
        (["feature-polytop"], 'Did you mean "feature-polytope"'),
        (["price-range", "--policy", "look-ahead"], "nothing to compare"),
    ],
)
def test_invalid_options_are_rejected(cli, arguments, cause):
    outcome = cli("compare-solvers", *arguments)
    assert (outcome.status, outcome.out) == (1, "")
    assert cause in outcome.err


def write_instances(directory):
    """Write two LPs with optima 11 and -2, a concave QP with optimum 1, and an unbounded LP."""
    files = {
        "mix.lp": "Maximize\n 3 x + 2 y\nSubject To\n x + y <= 4\nBounds\n x <= 3\nEnd\n",
        "diet.lp": "Minimize\n x + y\nSubject To\n x + 2 y >= 4\nEnd\n",
        "bowl.lp": "Minimize\n - 2 x + [ 2 x^2 ] / 2\nEnd\n",
        "open.lp": "Maximize\n x + y\nSubject To\n x - y <= 1\nEnd\n",
        "notes.txt": "not a problem",
    }
    for name, text in files.items():
        (directory / name).write_text(text)


def test_command_compares_a_directory_of_files(cli, tmp_path, browse):
    write_instances(tmp_path)
    outcome = cli("compare-solvers", tmp_path, "--backend", "scipy", "--out", tmp_path / "report")
    assert outcome.status == 0
    assert "On open.lp: UnboundedError" in outcome.out
    solves = pd.read_csv(tmp_path / "report" / "solves.csv").query("backend == 'highs'")
    values = dict(zip(solves["instance"], solves["value"].fillna(0), strict=True))
    assert values == pytest.approx({"mix.lp": 11, "diet.lp": -2, "bowl.lp": 1, "open.lp": 0})
    ranking = pd.read_csv(tmp_path / "report" / "ranking.csv")
    assert ranking["success_rate"].tolist() == pytest.approx([2 / 3, 2 / 3, 1])
    assert "performance profile" in browse(tmp_path / "report" / "solvers.html")


def test_instances_can_be_files_pairs_or_a_mapping(tmp_path):
    write_instances(tmp_path)
    square, path = Polytope(lower=[0, 0], upper=1), tmp_path / "mix.lp"
    for instances, expected in [
        ((square, (1, 2)), {"instance 1": 3}),
        ([path, (square, (np.eye(2), [1, -3]))], {"mix.lp": 11, "instance 2": 2}),
        ({"file": path, "pair": read_problem(path)}, {"file": 11, "pair": 11}),
    ]:
        solves = compare_solvers(instances=instances, **QUICK).solves
        assert dict(zip(solves["instance"], solves["value"], strict=True)) == pytest.approx(
            expected
        )
    for instances, cause in (
        ([], "Give 1 to"),
        ([square], "must be a path"),
        ((square, [1]), "shape"),
    ):
        with pytest.raises(ValueError, match=cause):
            compare_solvers(instances=instances)


def test_ranking_and_profiles_match_a_worked_example():
    # Method a takes 0.03 s and 0.08 s. Method b takes 0.09 s, and then returns a worse value.
    trials = [("a", 1, 0.03, 5), ("a", 2, 0.08, 7), ("b", 1, 0.09, 5), ("b", 2, 0.01, 6)]
    shared = {"problem": "LP", "family": "", "instance": "", "variables": 1, "method": "LP"}
    shared |= {"bound": 7, "violation": 0, "error": ""}
    keys = "backend", "number", "seconds", "value"
    comparison = Comparison(
        "", False, 1.59, [shared | dict(zip(keys, trial, strict=True)) for trial in trials]
    )
    assert comparison.ranking["success_rate"].tolist() == [1, 0.5]
    # sqrt(0.04 * 0.09) - 0.01 and sqrt(0.1 * 1.6) - 0.01
    assert comparison.ranking["shifted_geomean_seconds"].tolist() == pytest.approx([0.05, 0.39])
    steps = comparison.profiles[["ratio", "fraction"]].to_numpy()
    assert steps == pytest.approx(np.array([[1, 1], [1, 0], [3, 0.5]]))


def test_every_family_is_solved():
    options = QUICK | {"problems": 1}
    solves = compare_solvers(families=FAMILIES[1:], sizes=[1, 9], **options).solves
    assert set(solves["family"]) == set(FAMILIES[1:])
    assert solves["error"].tolist() == [""] * len(solves)
    assert solves["success"][~solves["method"].isin(["SOCP alone", "box, 2d LPs"])].all()
