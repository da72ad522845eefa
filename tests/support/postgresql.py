"""A private PostgreSQL server in a temporary directory, reachable only by its Unix socket."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path


def find_server_directory():
    """Return the directory of PostgreSQL's server programs, or None."""
    candidates = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in candidates if path), None)


class PostgresqlServer:
    def __init__(self, directory):
        self._directory, self._schema_numbers = directory, count()
        self._user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
        if self._user:
            shutil.chown(directory, self._user)
        self._run_program("initdb", "--no-sync", "-A", "trust", "-U", "shop", "-E", "UTF8", "data")

    def start_server(self):
        options = f"-c listen_addresses= -c unix_socket_directories={self._directory} -c fsync=off"
        self._run_program("pg_ctl", "start", "-D", "data", "-l", "server.log", "-o", options)

    def stop_server(self):
        self._run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def create_schema(self):
        """Return a URL that selects a new, empty schema. A new database would be much slower."""
        import psycopg

        name = f"shop{next(self._schema_numbers)}"
        url = f"postgresql://shop:secret@/postgres?host={self._directory}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}&options=-csearch_path%3D{name}"

    def _run_program(self, name, *arguments):
        command = [find_server_directory() / name, *arguments]
        subprocess.run(
            command, cwd=self._directory, user=self._user, check=True, capture_output=True
        )


@contextmanager
def run_postgresql_server():
    # pytest's own temporary directory is closed to other users, and may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="pricing-") as directory:
        server = PostgresqlServer(directory)
        server.start_server()
        try:
            yield server
        finally:
            server.stop_server()
