"""The time from starting Python to a default `Pricer`'s first price, and to its second.

The baseline is release 0.1.0, read from the git history. "Cold" is an empty compile cache. For the
last row, `pricing compile pricer` fills a cache, and both it and the packages are then moved.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from benchmarks.measure import Row, build_speedup_row, format_duration
from tests.support.processes import COMMAND, ROOT

RELEASE_COMMIT, PACKAGES = "00cacfa", ("pricing", "solvers")
PROGRAM = """
import time
from pricing import Pricer
pricer = Pricer(low=2.0, high=12.0, covariates=["heat"], cost=1.0)
price = pricer.choose([21.5])
print(time.time())
pricer.observe(price, 48, [21.5])
pricer.choose([21.5])
print(time.time())
"""


def measure_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT, *PACKAGES], cwd=ROOT)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(directory / "release", filter="data")
        baseline = _time_prices(directory / "release", directory / "release cache")
        ours = _time_prices(ROOT, directory / "cache")
        yield build_speedup_row("Cold, to the first price", ours[0], baseline[0], "0.1.0", 2)
        yield build_speedup_row("Cold, to the second price", ours[1], baseline[1], "0.1.0", 2)

        _run_python(ROOT, directory / "cache", COMMAND, "compile", "pricer")
        cache = (directory / "cache").rename(directory / "moved cache")
        for package in PACKAGES:
            shutil.copytree(ROOT / package, directory / "moved" / package)
        paths = set(cache.rglob("*"))
        seconds = _time_prices(directory / "moved", cache)[1]
        count = len(set(cache.rglob("*")) - paths)
        work, result = "After `pricing compile` and a move", f"{count} kernels compiled"
        yield Row(work, format_duration(seconds), "", result, "none", count == 0)


def _time_prices(install: Path, cache: Path) -> list[float]:
    start_time = time.time()
    return [float(line) - start_time for line in _run_python(install, cache, PROGRAM).split()]


def _run_python(install: Path, cache: Path, *arguments: str) -> str:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", *arguments]
    return subprocess.check_output(command, cwd=install, env=environment, text=True)
