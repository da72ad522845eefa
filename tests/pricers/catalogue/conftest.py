import os
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from pricing import Catalogue
from tests.support.postgresql import find_server_directory, run_postgresql_server


@pytest.fixture(scope="session")
def postgresql_server():
    if find_server_directory() is None or find_spec("psycopg") is None:
        reason = "PostgreSQL's initdb, or the psycopg package, is not installed"
        (pytest.fail if os.environ.get("REQUIRE_POSTGRESQL") else pytest.skip)(reason)
    with run_postgresql_server() as server:
        yield server


def create_url(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgresql_server").create_schema()
    return f"sqlite:///{tmp_path / 'shop.db'}" if request.param == "sqlite" else None


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def any_url(request, tmp_path):
    return create_url(request, tmp_path)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    return create_url(request, tmp_path)


@pytest.fixture
def open_catalogue():
    """Return a `Catalogue` constructor whose results are closed after the test."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(Catalogue(*args, **kwargs))
