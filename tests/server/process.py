"""`probbandit serve` as a process of its own, on loopback."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx2

from tests.postgres import free_port


def eventually(is_so, seconds=120):
    deadline = time.monotonic() + seconds
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Server:
    def __init__(self, storage, *options, token=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [
            sys.executable,
            "-m",
            "probbandit",
            "serve",
            *map(str, ["--port", self.port, *options]),
        ]
        self._environment = (
            os.environ | {"PROBBANDIT_STORAGE": storage} | ({"PROBBANDIT_TOKEN": token} if token else {})
        )

    def status(self):
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{self.url}/health", timeout=60, trust_env=False).status_code

    def __enter__(self):
        self.process = subprocess.Popen(self.command, env=self._environment, start_new_session=True)
        eventually(lambda: self.process.poll() is not None or self.status() == 200)
        assert self.process.poll() is None
        return self

    def __exit__(self, *_):
        """With no chance to tidy up."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
