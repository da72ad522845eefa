"""The library names parameters, and the command line names options."""

import pytest

from pricing import recommend
from pricing.cli.messages import format_options


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Name it with `cost`.", "Name it with --cost."),
        ('Pass `date_order="dmy"` or `margin=0.3`.', "Pass --date-order dmy or --margin 0.3."),
        ('Pass `cost=""` or `cost="unit cost"`.', 'Pass --cost "" or --cost "unit cost".'),
        ("Use `season=True` or `season=False`.", "Use --season or --no-season."),
        ("date_order must be text.", "--date-order must be text."),
        ("The key `max_change` limits the cost.", "The key `max_change` limits the cost."),
    ],
)
def test_parameters_become_options(message, expected):
    assert format_options(message, ["cost", "date_order", "margin", "season"]) == expected


def test_each_interface_uses_its_own_names(cli, tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("week,price,units\n1,2.0,50\n2,2.2,41\n3,1.8,63\n")
    with pytest.raises(ValueError, match=r"max_changes.* must be at least 0"):
        recommend(path, margin=0.3, max_changes=-1)
    result = cli("recommend", path, "--margin", 0.3, "--max-changes", -1)
    assert "--max-changes must be at least 0" in result.err
