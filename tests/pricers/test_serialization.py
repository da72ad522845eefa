"""Saved state: migration from format 1, round trips, and errors for invalid files."""

import json
from pathlib import Path

import pytest

from pricing import AssortmentPricer, Pricer, StockPricer
from pricing.common.persistence import FORMAT

STATE_DIRECTORY = Path(__file__).parents[1] / "states"
PRICER_CLASSES = {"pricer": Pricer, "assortment": AssortmentPricer, "stock": StockPricer}
# What `compute_predictions` returned in the release that saved these files in format 1.
EXPECTED_PREDICTIONS = {
    "pricer-linear": [177.1926011, 168.9613065, 185.4238957],
    "pricer-exponential": [53.34012895, 38.0992385, 74.67785365],
    "pricer-constant-elasticity": [54.19085791, 50.30366966, 58.37842647],
    "assortment-rules": [
        81.10555903,
        66.48991145,
        95.72120661,
        75.58315003,
        61.41091383,
        89.75538624,
        63.54544661,
        45.77128661,
        81.31960661,
    ],
    "stock-markdown": [-4.319163692, -9.251825797, 0.6134984127],
    "stock-resources": [
        -1.048828857,
        -3.834243247,
        1.736585534,
        4.028372805,
        0.9137500555,
        7.142995555,
    ],
}


def load_fixture(name):
    return PRICER_CLASSES[name.split("-")[0]].load(STATE_DIRECTORY / f"{name}.json")


def compute_predictions(pricer):
    if isinstance(pricer, Pricer):
        return list(pricer.predict(6.0, [1.5] * len(pricer.covariates)))
    if isinstance(pricer, AssortmentPricer):
        return [value for units in pricer.predict([6, 7, 8], [1.5]).values() for value in units]
    estimates = pricer.estimates()
    products = estimates.values() if isinstance(estimates, dict) else [estimates]
    return [value for product in products for value in product.elasticity]


@pytest.mark.parametrize("name", EXPECTED_PREDICTIONS)
def test_format_1_predicts_as_in_the_release_that_saved_it(name):
    predictions = compute_predictions(load_fixture(name))
    assert predictions == pytest.approx(EXPECTED_PREDICTIONS[name], rel=1e-8)


@pytest.mark.parametrize("name", sorted(path.stem for path in STATE_DIRECTORY.glob("*.json")))
def test_state_round_trips_through_strict_json(name):
    pricer = load_fixture(name)
    state = json.loads(json.dumps(pricer.to_state(), allow_nan=False, sort_keys=True))
    assert state["format"] == FORMAT
    assert type(pricer).from_state(state).to_state() == state


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": FORMAT + 1}, "from a newer release"),
        ({"format": "2"}, "'2' is not a format number"),
        ({"kind": "StockPricer"}, "holds a saved StockPricer"),
        ({"decision_count": 7}, "checksum does not match"),
    ],
)
def test_load_reports_the_cause_of_an_invalid_file(tmp_path, changes, message):
    path = tmp_path / "state.json"
    load_fixture("pricer-linear").save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(ValueError, match=message):
        Pricer.load(path)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["models"], [], "models has 0 entries, expected 1"),
        (["models", 0, "factor", "diagonal"], [1.0], r"diagonal has the shape \(1,\)"),
        (["models", 0, "scalars", "noise_variance"], "x", "models.0.scalars.noise_variance"),
        (["models", 0, "buffer", "design_rows"], [[0.0] * 4] * 65, "design_rows has the shape"),
        (["settings", "high"], 1.0, "price range is empty"),
        (["random", "position"], 10**6, "position must be between"),
        (["format"], 1, "the key 'memory' is missing"),
    ],
)
def test_from_state_names_the_invalid_field(keys, value, message):
    parent = state = load_fixture("pricer-exponential").to_state()
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    with pytest.raises(ValueError, match=f"state is damaged: .*{message}"):
        Pricer.from_state(state)
