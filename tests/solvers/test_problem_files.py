"""`read_problem`, on small files whose optima are known in closed form."""

import bz2
import gzip

import pytest

from solvers import PolytopeSolver, read_problem

# Minimize x + 2y - z + 10, with 1 <= x + y <= 4, x - z = -7 and y free: (4, -3, 11) gives -3.
MPS = """* Café blend
NAME BLEND
ROWS
 N COST
 G TOTAL
 E LINK
COLUMNS
    X COST 1.0 TOTAL 1.0
    X LINK 1.0
    Y COST 2.0 TOTAL 1.0
    Z COST -1.0 LINK -1.0
RHS
    RHS TOTAL 1.0 LINK -7.0
    RHS COST -10.0
RANGES
    RNG TOTAL 3.0
BOUNDS
 UP BND X 4.0
 FR BND Y
ENDATA
"""
LP = """Maximize
 profit: 3 x + 2 y
Subject To
 labor: x + y <= 4
 wood: x + 3 y <= 6
Bounds
 x <= 3
End
"""


def write_file(directory, name, content):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("blend.mps", MPS),
        ("BLEND.MPS", MPS.replace("\n", "\r\n").encode("cp1252")),
        ("bom.mps", MPS.encode("utf-8-sig")),
        ("pasted.mps", MPS.replace("RHS TOTAL", "RHS\xa0TOTAL")),
        ("wide.mps", MPS.encode("utf-16")),
        ("blend.mps.gz", gzip.compress(MPS.encode())),
        ("blend.qps.bz2", bz2.compress(MPS.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_minimization_is_negated_and_keeps_its_constant(tmp_path, capfd, name, content):
    polytope, c = read_problem(write_file(tmp_path, name, content))
    solution = PolytopeSolver(polytope).linear(c)
    assert solution.point == pytest.approx([4, -3, 11, 1])
    assert (solution.value, solution.optimal) == (pytest.approx(3), True)
    assert capfd.readouterr() == ("", "")


def test_maximization_keeps_its_sign(tmp_path):
    polytope, c = read_problem(str(write_file(tmp_path, "mix.lp", LP)))
    assert c.tolist() == [3, 2]
    assert PolytopeSolver(polytope).linear(c).value == pytest.approx(11)


def test_quadratic_objective_without_rows(tmp_path):
    text = "Minimize\n obj: - 3 x + [ 2 x^2 + 2 x*y + 2 y^2 ] / 2\nBounds\n y free\nEnd\n"
    polytope, objective = read_problem(write_file(tmp_path, "bowl.lp", text))
    solution = PolytopeSolver(polytope).quadratic(*objective)
    assert [*solution.point, solution.value] == pytest.approx([2, -1, 3])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.lp", LP.replace("End", "General\n é\nEnd").replace("y", "é"), 'such as "é"'),
        ("a.mps", MPS.replace("FR BND", "BV BND"), 'integer .* such as "Y"'),
        ("a.mps", MPS[:150], "a.mps is not a valid MPS file"),
        ("a.mps", MPS.replace("RHS TOTAL", "RHS TOTL"), '"TOTL" in RHS section is not defined'),
        ("a.mps", MPS.replace("X 4.0", "X -4.0"), 'lower bound 0 of "X" exceeds'),
        ("a.lp", LP.replace("<= 6", "<= six"), "not a valid LP file"),
        ("a.lp", "", "not a valid LP file|no variables"),
        ("a.mps.gz", MPS, "cannot be read"),
        ("a.txt", LP, "must end in .mps"),
    ],
    ids=range(9),
)
def test_invalid_file_raises_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_problem(write_file(tmp_path, name, content))


def test_missing_file_raises(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_problem(tmp_path / "missing.mps")
