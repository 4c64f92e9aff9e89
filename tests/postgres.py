"""A PostgreSQL of the tests' own, on loopback, which they may stop and start."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

PASSWORD = "s3cret-of-the-tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, folder, fsync):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        assert found, "These tests need PostgreSQL's programs, such as initdb."
        self._programs, self._folder, self.port = Path(found).resolve().parent, Path(folder), free_port()
        self._fsync = "on" if fsync else "off"
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        (self._folder / "password").write_text(PASSWORD)
        self._run("initdb", "--no-sync", "-U", "tester", "-A", "scram-sha-256", "--pwfile", "password")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -c fsync={self._fsync}"
        self._run("pg_ctl", "-o", options, "-l", "log", "-w", "start")

    def stop(self):
        """As a crash would, with no checkpoint."""
        self._run("pg_ctl", "-m", "immediate", "-w", "stop")

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')}")
        return self.url(name)


@contextlib.contextmanager
def running(fsync=False):
    """Only a power cut needs `fsync`, and with it a restart takes minutes among many databases."""
    with tempfile.TemporaryDirectory() as folder:
        (server := Postgres(folder, fsync)).start()
        try:
            yield server
        finally:
            server.stop()
