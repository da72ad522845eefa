"""However a scenario or a saved state is corrupted, the outcome is a result or a clear error."""

import copy
import json
import math
import random
import tomllib
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from pricing import AssortmentPricer, Pricer, StockPricer
from pricing.simulation.loading import load_scenario
from pricing.simulation.runner import run_scenario
from pricing.simulation.shipped import get_shipped_path, list_shipped_scenarios

INVALID_VALUES = [
    *(0, 1, -1, 2, 0.5, -0.5, 1e-300, 1e-12, 1e12, 1e29, 1e308, 10**18, math.inf, math.nan),
    *(True, "", "5", "5%", "lints", "\x1b[2J", date(2024, 1, 1)),
    *([], [0], [1, 2], [[]], [[1], [1, 2]], ["a"], [{}], {}, {"a": 1}, {"name": "greedy"}),
]
SMALL_RUN = {"rounds": 5, "runs": 2}
STATE_DIRECTORY = Path(__file__).parent / "states"


def list_entries(tree):
    """Each (container, key) in some nested dicts and lists."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from list_entries(tree[key])


def corrupt_tree(tree, rng, extra_keys=()):
    """A copy with one entry replaced, dropped, repeated or added."""
    tree = copy.deepcopy(tree)
    # By key first, so that a long list does not crowd out the rest.
    by_key = {}
    for container, key in list_entries(tree):
        by_key.setdefault(key if isinstance(key, str) else "", []).append((container, key))
    container, key = rng.choice(by_key[rng.choice(sorted(by_key))])
    action, value = rng.random(), copy.deepcopy(rng.choice(INVALID_VALUES))
    if action < 0.1:
        del container[key]
    elif action < 0.35 and isinstance(container, list):
        container.append(container[key])
    elif action < 0.35:
        container[rng.choice([*extra_keys, key.upper()])] = value
    else:
        container[key] = value
    return tree


@contextmanager
def allow_clear_error(*names):
    """An error must be a ValueError that names the file."""
    try:
        yield
    except ValueError as error:
        assert any(name in str(error) for name in names)
        assert "\n" not in str(error)


def list_keys(scenario):
    tables = [scenario, *(each for _, each in scenario)]
    tables += [each[0] for each in tables if isinstance(each, tuple) and each]
    return sorted({key for table in tables for key in getattr(type(table), "model_fields", ())})


def load_corrupted_scenarios(name, count, path, seed=0):
    """Those that load, of `count` corrupted copies of a shipped scenario."""
    rng, keys = random.Random(f"{name} {seed}"), list_keys(load_scenario(name))
    entries = tomllib.loads(get_shipped_path(name).read_text(encoding="utf-8"))
    for _ in range(count):
        path.write_text(tomli_w.dumps(corrupt_tree(entries, rng, keys)), encoding="utf-8")
        with allow_clear_error(path.name):
            yield load_scenario(path, **SMALL_RUN)


@pytest.mark.parametrize("name", list_shipped_scenarios())
def test_a_corrupted_scenario_loads_or_is_refused(name, tmp_path):
    assert len(list(load_corrupted_scenarios(name, 20, tmp_path / "mine.toml"))) < 20


@pytest.mark.parametrize("name", ["price-range", "markdown", "shared-stock"])
def test_a_corrupted_scenario_that_loads_gives_finite_results(name, tmp_path):
    run_count = 0
    for scenario in load_corrupted_scenarios(name, 200, tmp_path / "mine.toml", seed=1):
        with allow_clear_error("overflow", "undefined"):
            means = run_scenario(scenario, jobs=1).compute_means().values()
            assert all(math.isfinite(row["profit"] + row["regret"]) for row in means)
            run_count += 1
    assert run_count > 10


@st.composite
def splice_bytes(draw, content):
    start = draw(st.integers(0, len(content)))
    end = draw(st.sampled_from([start, start + 1, start + 20, len(content)]))
    return content[:start] + draw(st.binary(max_size=4)) + content[end:]


@settings(max_examples=150)
@given(content=splice_bytes(get_shipped_path("price-range").read_bytes()))
def test_a_scenario_with_stray_bytes_loads_or_is_refused(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "stray.toml"
    path.write_bytes(content)
    with allow_clear_error(path.name):
        assert load_scenario(path).rounds >= 1


def build_pricer():
    pricer = Pricer(2, 12, seed=0, policy="lints")
    pricer.observe([5, 7, 9], [60, 44, 30])
    return pricer


def build_stock_pricer():
    pricer = StockPricer([5, 7, 9], 900, 20, seed=0)
    pricer.observe([5, 7, 9], [60, 44, 30])
    return pricer


def build_assortment_pricer():
    return AssortmentPricer({"tea": (2, 6), "pot": (3, 9)}, seed=0)


@pytest.mark.parametrize("build", [build_pricer, build_stock_pricer, build_assortment_pricer])
def test_a_corrupted_state_is_refused_unless_it_means_the_same(build, tmp_path):
    pricer, path, rng = build(), tmp_path / "state.json", random.Random(0)
    pricer.save(path)
    content, refused_count = path.read_bytes(), 0
    for attempt in range(200):
        start = rng.randrange(len(content))
        if attempt % 2:
            path.write_text(json.dumps(corrupt_tree(json.loads(content), rng), default=str))
        else:
            rest = rng.choice([b"", content[start:], content[start + 1 :]])
            path.write_bytes(content[:start] + rng.randbytes(rng.randrange(2)) + rest)
        refused_count += 1
        with allow_clear_error(path.name):
            type(pricer).load(path).save(tmp_path / "again.json")
            assert json.loads((tmp_path / "again.json").read_text()) == json.loads(content)
            refused_count -= 1
    assert refused_count > 150


def test_a_pricer_saved_in_format_1_still_loads():
    """It saw 80 sales of 100 - 8 x price + 2 x (heat - 20), whose best price at cost 1 is 6.75."""
    pricer = Pricer.load(STATE_DIRECTORY / "pricer.json")
    estimates = pricer.estimates()
    assert estimates.observations == 80
    assert estimates.slope.low < -8 < estimates.slope.high
    assert estimates.effects["heat"].value == pytest.approx(2, abs=0.2)
    price = pricer.choose({"heat": 20})
    assert 5 < price < 8.5 and round(price % 1, 2) in (0.49, 0.99)


def test_a_stock_pricer_saved_in_format_1_still_loads():
    """Its coat sold 40 exp(-0.03 (price - 100)) for each unit of traffic, and was cut to 80."""
    pricer = StockPricer.load(STATE_DIRECTORY / "stock-pricer.json")
    assert (pricer.stock, pricer.rounds_left) == ({"coat": 2305, "scarf": 600}, 40)
    assert pricer.estimates()["coat"].slope.value == pytest.approx(-0.03, abs=0.003)
    assert pricer.choose()["coat"] == 80
