"""Reading of MPS and LP files, through HiGHS's reader."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from solvers.arrays import FloatArray
from solvers.errors import InfeasibleError
from solvers.polytope import Matrix, Polytope

Objective = FloatArray | tuple[Matrix, FloatArray]
"""The vector c of an LP, or the pair (Q, c) of a QP."""

MAX_FILE_BYTES = 500_000_000
_FORMATS = {".mps": ".mps", ".qps": ".mps", ".lp": ".lp"}
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# HiGHS only warns when it drops part of a file. Entries below 1e-12 ("|value|") may be dropped.
_ERROR_LINE_PATTERN = re.compile(
    r"^(?:ERROR:|WARNING:(?=.*ignored)(?!.*\|value))\s*(.*)", re.MULTILINE
)


def read_problem(path: str | os.PathLike[str]) -> tuple[Polytope, Objective]:
    """Read a continuous LP or QP, as a sparse polytope and an objective to maximize.

    The objective of a minimization is negated. A constant in the objective becomes the cost of one
    more variable, which is last and is fixed at 1.

    Args:
        path: A .mps, .qps or .lp file, which may be compressed as .gz, .bz2 or .xz.

    Returns:
        The polytope, and `c` for `solver.linear` or `(Q, c)` for `solver.quadratic`.
        The variables are in the order in which they first appear in the file.

    Raises:
        OSError: The file cannot be opened.
        ValueError: It is malformed, exceeds 500 MB, or has integer variables.
        InfeasibleError: A variable's lower bound exceeds its upper bound.
    """
    from scipy.sparse import csc_array, diags_array, vstack

    model = _read_model(Path(path))
    lp, hessian = model.lp_, model.hessian_
    _check_variables(path, lp)
    extra_count = int(lp.offset_ != 0)
    size, sign = lp.num_col_ + extra_count, -float(lp.sense_.value)

    def convert_matrix(matrix: Any, row_count: int) -> Matrix:
        starts = np.pad(matrix.start_, (0, size + 1 - len(matrix.start_)), "edge")
        entries = np.array(matrix.value_, float), np.array(matrix.index_, np.int32), starts
        return csc_array(entries, shape=(row_count, size)).tocsr()

    rows = convert_matrix(lp.a_matrix_, lp.num_row_)
    lower, upper = np.array(lp.row_lower_, float), np.array(lp.row_upper_, float)
    is_equality = lower == upper
    has_lower, has_upper = np.isfinite([lower, upper]) & ~is_equality
    polytope = Polytope(
        vstack([rows[has_upper], -rows[has_lower]]),
        np.append(upper[has_upper], -lower[has_lower]),
        A_eq=rows[is_equality],
        b_eq=upper[is_equality],
        lower=np.append(lp.col_lower_, [1.0] * extra_count),
        upper=np.append(lp.col_upper_, [1.0] * extra_count),
    )
    c = sign * np.append(lp.col_cost_, [lp.offset_] * extra_count)
    if not np.isfinite(c).all():
        raise ValueError(f"{path}: the objective has a coefficient of 1e20 or more. Rescale it.")
    if not hessian.dim_:
        return polytope, c
    # HiGHS stores the lower triangle of H, in the objective c.x + x'Hx / 2.
    triangle = convert_matrix(hessian, size)
    return polytope, (sign / 2 * (triangle + triangle.T - diags_array(triangle.diagonal())), c)


def get_problem_format(path: Path) -> str | None:
    """Return ".mps" or ".lp" for a file name that `read_problem` accepts, and otherwise None."""
    name = path.stem if path.suffix.lower() in _OPENERS else path.name
    return _FORMATS.get(Path(name).suffix.lower())


def _read_model(path: Path) -> Any:
    """Parse a plain UTF-8 copy of the file, and turn the faults in HiGHS's log into an error."""
    from solvers.backends.highs import create_model

    if (suffix := get_problem_format(path)) is None:
        raise ValueError(f"{path} is not a problem file. Its name must end in .mps, .qps or .lp.")
    with TemporaryDirectory() as directory:
        copy, log = Path(directory, f"problem{suffix}"), Path(directory, "log")
        copy.write_text(_read_text(path), encoding="utf-8")
        highs = create_model()
        for option, value in (
            ("log_to_console", False),
            ("output_flag", True),
            ("log_file", str(log)),
        ):
            highs.setOptionValue(option, value)
        status = highs.readModel(str(copy))
        highs.setOptionValue("log_file", "")  # This closes the log.
        faults = _ERROR_LINE_PATTERN.findall(log.read_text(encoding="utf-8", errors="replace"))
    if faults or status.name == "kError":
        cause = faults[0].replace(str(copy), "it") if faults else "HiGHS cannot parse it"
        raise ValueError(f"{path} is not a valid {suffix[1:].upper()} file: {cause[:300].strip()}.")
    return highs.getModel()


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        try:
            opener = _OPENERS.get(path.suffix.lower())
            data: bytes = (opener(file) if opener else file).read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{path} cannot be read: {error}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path} holds more than the limit of {MAX_FILE_BYTES / 1e6:.0f} MB.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:  # Only names can be non-ASCII, and Latin-1 keeps them distinct.
        text = data.decode("latin-1")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ") + "\n"


def _check_variables(path: object, lp: Any) -> None:
    if not lp.num_col_:
        raise ValueError(
            f"{path} defines no variables. Check that it is a complete MPS or LP file."
        )
    discrete = [i for i, kind in enumerate(lp.integrality_) if kind.name != "kContinuous"]
    if discrete:
        raise ValueError(
            f"{path} has {len(discrete):,} integer or semi-continuous variables, such as "
            f'"{lp.col_names_[discrete[0]]}". Only continuous problems can be solved: remove the '
            "integer declarations to solve the relaxation."
        )
    lower, upper = np.array(lp.col_lower_), np.array(lp.col_upper_)
    for i in np.flatnonzero(lower > upper)[:1]:
        raise InfeasibleError(
            f'{path}: the lower bound {lower[i]:g} of "{lp.col_names_[i]}" exceeds its upper bound '
            f"{upper[i]:g}. A lower bound that the file omits is 0."
        )
