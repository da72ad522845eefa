import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from pricing import (
    AssortmentPricer,
    BasketCap,
    Ceiling,
    CurrencyUnit,
    Endings,
    Floor,
    Frozen,
    Gap,
    Ladder,
    LinearRule,
    MaxChange,
    MinMargin,
    RuleClash,
    read_rules,
)
from pricing.rules import FeasibleSet, RuleSet, resolve_rules
from tests.support.rule_audit import find_violations

EVERY_KEY = """
max_change = 0.10
min_margin = 0.20
endings = [0.49, 0.99]
[products."crème"]
min = 1
max = 2.50
frozen = false
currency_unit = 0.01
[products.007]
frozen = true
ladder = [2, 1]
[[gaps]]
dearer = "crème"
cheaper = "007"
ratio = 1.15
[[baskets]]
weights = ["crème", "007"]
cap = 5
[[linear]]
weights = { "crème" = 1, 007 = -2 }
at_most = 0
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_gives_the_rules_it_lists(tmp_path, encoding):
    path = tmp_path / "rules.toml"
    path.write_text(EVERY_KEY, encoding, newline="\r\n")
    assert set(resolve_rules(path)) == {
        MaxChange(0.1),
        MinMargin(0.2),
        Endings([0.49, 0.99]),
        Floor(1, "crème"),
        Ceiling(2.5, "crème"),
        CurrencyUnit(0.01, "crème"),
        Frozen("007"),
        Ladder([1, 2], "007"),
        Gap("crème", "007", 1.15),
        BasketCap({"crème": 1, "007": 1}, 5),
        LinearRule({"crème": 1, "007": -2}, at_most=0),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_chnage = 0.1", 'Did you mean "max_change"'),
        ("max_change = 10", r"max_change: .* write 0\.1 for 10%"),
        ("max_change = 10%", "not valid TOML"),
        ("min = true", "min: should be a valid number"),
        ("[products.cola]\nmax = -1", "products.cola.max: A ceiling must be above 0"),
        ("[products.cola]\nendings_every = 1", "products.cola: .* needs"),
        ('[[gaps]]\ndearer = "a"', r'"gaps\[1\].cheaper" is missing'),
        ('[[baskets]]\nweights = ["a"]', r"baskets\[1\]: A basket needs a cap"),
    ],
)
def test_a_bad_file_names_the_key(tmp_path, text, message):
    path = tmp_path / "rules.toml"
    path.write_text(text)
    with pytest.raises(ValueError, match=rf"rules\.toml.*{message}"):
        read_rules(path)


def build_tables(**keys):
    return st.fixed_dictionaries({}, optional=keys)


def mix_with_invalid(valid):
    invalid = (
        st.floats() | st.integers(-3, 2**62) | st.booleans() | st.text(max_size=2) | st.just([])
    )
    return st.integers(0, 11).flatmap(lambda draw: invalid if draw == 11 else valid)


names = st.sampled_from("abc")
shares = mix_with_invalid(st.floats(0, 0.9))
amounts = mix_with_invalid(st.integers(1, 900).map(lambda cents: cents / 100))
weights = mix_with_invalid(st.dictionaries(names, amounts, min_size=1))
limits = {
    "min": amounts,
    "max": amounts,
    "min_margin": shares,
    "max_change": shares,
    "ladder": st.lists(amounts, min_size=1, max_size=5),
    "endings": mix_with_invalid(st.just([0.49, 0.99])),
    "currency_unit": mix_with_invalid(st.just(0.01)),
}
gaps = st.fixed_dictionaries(
    {"dearer": st.sampled_from("ab"), "cheaper": mix_with_invalid(st.just("c"))},
    optional={"ratio": amounts, "amount": amounts, "max_amount": amounts},
)
files = build_tables(
    **limits,
    products=st.dictionaries(
        names, build_tables(**limits, frozen=mix_with_invalid(st.booleans())), max_size=2
    ),
    gaps=st.lists(gaps, max_size=2),
    baskets=st.lists(st.fixed_dictionaries({"weights": weights, "cap": amounts}), max_size=1),
    linear=st.lists(st.fixed_dictionaries({"weights": weights, "at_least": amounts}), max_size=1),
)


@settings(max_examples=200)
@given(files)
def test_any_file_gives_prices_or_a_clear_error(tmp_path_factory, entries):
    path = tmp_path_factory.getbasetemp() / "any-rules.toml"
    path.write_text(tomli_w.dumps(entries), "utf-8")
    try:
        rule_set = RuleSet(path, "abc", unit=0.01)
    except ValueError as error:
        assert str(error).startswith((str(path), "There is no product", "No price", "Use steps"))
        return
    try:
        feasible_set = FeasibleSet(rule_set, [3.0, 2.0, 1.0], 0.5)
    except RuleClash as error:
        assert "These rules clash: the" in str(error)
        return
    prices = feasible_set.project([2.5, 2.5, 2.5])
    assert ((prices > 0) & (prices >= feasible_set.lower) & (prices <= feasible_set.upper)).all()
    assert not any(x.find_violated_rows(prices[x.members]).any() for x in feasible_set.components)


def build_amounts(minimum, maximum):
    return st.integers(minimum, maximum).map(lambda amount: amount / 100)


def build_valid_gaps(dearer, cheaper):
    pair = {"dearer": st.just(dearer), "cheaper": st.just(cheaper)}
    sides = {
        "ratio": build_amounts(90, 140),
        "amount": build_amounts(0, 100),
        "max_ratio": build_amounts(140, 200),
    }
    return st.fixed_dictionaries(pair, optional=sides)


grids = st.sampled_from(
    [{}, {"endings": [0.49, 0.99]}, {"currency_unit": 0.05}, {"ladder": [1.5, 2.2, 3, 4.4, 6]}]
)
valid_limits = build_tables(
    min=build_amounts(0, 300), max=build_amounts(300, 900), max_change=build_amounts(0, 100)
)
valid_products = st.builds(dict.__or__, valid_limits, grids) | st.just({"frozen": True})
valid_files = build_tables(
    min_margin=build_amounts(-20, 60),
    max_change=build_amounts(0, 100),
    products=st.dictionaries(names, valid_products),
    gaps=st.lists(
        build_valid_gaps("a", "b") | build_valid_gaps("b", "c") | build_valid_gaps("a", "c"),
        max_size=3,
    ),
    baskets=st.tuples(
        st.fixed_dictionaries(
            {"weights": st.just(["a", "b", "c"]), "cap": build_amounts(700, 1500)},
            optional={"max_rise": build_amounts(0, 20)},
        )
    ),
)


@settings(max_examples=100)
@given(valid_files, st.sampled_from(["look-ahead", "lints", "cils", "oful"]))
def test_any_valid_rules_conflict_at_construction_or_are_always_satisfied(entries, policy):
    previous, random = np.array([4.4, 3.0, 1.99]), np.random.default_rng(0)
    try:
        settings = {"policy": policy, "start": previous, "rules": entries}
        pricer = AssortmentPricer(list("abc"), 1, 9, cost=1.2, seed=0, **settings)
    except RuleClash:
        assert find_violations(entries, "abc", previous[None], 1.2, previous).all()
        return
    for _ in range(8):
        prices = pricer.choose()
        assert not find_violations(entries, "abc", prices[None], 1.2, previous).any()
        pricer.observe(previous := prices, random.normal(40 - 5 * prices, 8))
