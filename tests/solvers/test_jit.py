"""The disk cache of compiled kernels, exercised on a small package in child processes."""

import shutil

import pytest

from tests.support.processes import TIMEOUT_SECONDS, start_python

SOURCES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2.0\n",
    "kernels.py": """
from demo.constants import FACTOR
from solvers.jit import jit_kernel

@jit_kernel
def scale_shifted(shift, value):
    return FACTOR * shift.apply_shift(value)
""",
    "shifts.py": """
from typing import NamedTuple
from solvers.jit import jit_methods

@jit_methods
class Shift(NamedTuple):
    offset: float

    def apply_shift(self, value):
        return value + self.offset
""",
}
PROGRAM = """
from demo.kernels import scale_shifted
from demo.shifts import Shift
result = scale_shifted(Shift(1.0), 2.0)
print(result, len(scale_shifted.stats.cache_hits) if hasattr(scale_shifted, "stats") else -1)
"""


def run_kernel(install, cache, **environment):
    """Return the kernel's result and its number of cache hits."""
    environment = {"NUMBA_CACHE_DIR": cache, "NUMBA_DISABLE_JIT": 0} | environment
    with start_python("-B", "-c", PROGRAM, cwd=install, **environment) as process:
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    assert not errors
    result, hit_count = output.split()
    return float(result), int(hit_count)


@pytest.fixture(scope="module")
def compiled_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("compiled")
    (directory / "install" / "demo").mkdir(parents=True)
    for name, source in SOURCES.items():
        (directory / "install" / "demo" / name).write_text(source)
    assert run_kernel(directory / "install", directory / "cache") == (6.0, 0)
    return directory


@pytest.fixture
def paths(compiled_directory, tmp_path):
    """A copy of the package and of its filled cache, with new paths and modification times."""
    shutil.copytree(compiled_directory, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    return tmp_path / "install", tmp_path / "cache"


def test_the_cache_survives_a_move_and_writes_nothing_to_the_install(paths):
    assert run_kernel(*paths) == (6.0, 1)
    assert {path.name for path in paths[0].rglob("*")} == {"demo", *SOURCES}


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [("constants.py", "2.0", "5.0", 15.0), ("shifts.py", "value +", "value -", 2.0)],
)
def test_an_edit_to_another_file_recompiles(paths, name, old, new, expected):
    (paths[0] / "demo" / name).write_text(SOURCES[name].replace(old, new))
    assert run_kernel(*paths) == (expected, 0)


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-99], lambda data: data[:999].ljust(len(data), b"\0")],
    ids=["empty", "truncated", "zeroed"],
)
def test_a_corrupt_file_is_rebuilt(paths, corrupt):
    (path,) = paths[1].rglob("*.kernel")
    path.write_bytes(corrupt(path.read_bytes()))
    assert [run_kernel(*paths), run_kernel(*paths)] == [(6.0, 0), (6.0, 1)]


def test_an_unwritable_cache_is_ignored(paths, tmp_path):
    (tmp_path / "file").touch()
    assert run_kernel(paths[0], tmp_path / "file" / "cache") == (6.0, 0)


def test_compilation_can_be_disabled(paths):
    assert run_kernel(*paths, NUMBA_DISABLE_JIT=1) == (6.0, -1)
