"""`pricing compile` fills a cache that a moved install uses, and its workloads run uncompiled."""

import shutil

from tests.support.processes import COMMAND, ROOT, TIMEOUT_SECONDS, start_python

SOLVE = """
import numpy as np, solvers
polytope = solvers.Polytope([[1, 1, 2]], [2], lower=0, upper=1)
print(solvers.__file__, solvers.PolytopeSolver(polytope).quadratic(np.eye(3), [0, 0, 0]).value)
"""


def run_python(*arguments, **options):
    with start_python(*arguments, **options) as process:
        output, errors = process.communicate(timeout=5 * TIMEOUT_SECONDS)
    assert process.returncode == 0, errors
    return output


def test_a_moved_install_compiles_nothing(tmp_path):
    cache, install = tmp_path / "cache", tmp_path / "install"
    assert str(cache) in run_python("-c", COMMAND, "compile", "solvers", NUMBA_CACHE_DIR=cache)
    moved_cache = cache.rename(tmp_path / "moved cache")
    kernel_files = {path: path.stat().st_mtime_ns for path in moved_cache.rglob("*.kernel")}
    shutil.copytree(ROOT / "solvers", install / "solvers", copy_function=shutil.copy)
    output = run_python("-c", SOLVE, cwd=install, NUMBA_CACHE_DIR=moved_cache)
    assert output.startswith(str(install)) and float(output.split()[-1]) == 2
    assert kernel_files
    assert {path: path.stat().st_mtime_ns for path in moved_cache.rglob("*.kernel")} == kernel_files


def test_every_engine_runs_with_compilation_disabled(tmp_path):
    parts = ["pricer", "catalogue", "assortment", "stock", "bandits", "solvers", "weekly-job"]
    run_python("-c", COMMAND, "compile", *parts, NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path)
    assert not list(tmp_path.rglob("*.kernel"))


def test_an_unknown_part_is_named(cli):
    assert 'Did you mean "pricer"?' in cli("compile", "pricers").err
