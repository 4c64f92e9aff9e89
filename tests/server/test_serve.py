"""The commands, and the server as its clients meet it."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx2
import pandas as pd
import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

import probbandit as pb
from probbandit.cli import main
from tests.experiment.test_experiment import assert_is_beta_posterior, clicks, n_learnt
from tests.postgres import free_port
from tests.server.process import Server, eventually
from tests.test_docs import ROOT, examples

TOKEN = "a-token-for-the-tests"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    storage = f"sqlite:///{tmp_path_factory.mktemp('served')}/a.db"
    arguments = ["checkout", "--model", "beta_bernoulli", "--arms", "old", "new", "--window", "none"]
    assert main(["create", *arguments, "--storage", storage]) == 0
    with Server(storage, "--refresh", 0.1, token=TOKEN) as server:
        yield server, pb.Experiment.open("checkout", storage)


def test_the_python_provider_gets_decisions_and_the_server_learns(served):
    (server, experiment), headers = served, {"Authorization": f"Bearer {TOKEN}"}
    api.set_provider_and_wait(OFREPProvider(server.url, headers_factory=lambda: headers))
    found, missing = (
        api.get_client().get_string_details(name, "fallback", EvaluationContext("python-user"))
        for name in ("checkout", "missing")
    )
    stored = experiment.decide("python-user")
    assert (found.value, found.flag_metadata) == (
        stored.arm,
        {"decision_id": stored.id, "propensity": stored.propensity},
    )
    assert (missing.value, missing.error_code) == ("fallback", "FLAG_NOT_FOUND")
    with httpx2.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False) as client:
        client.post("/experiments/checkout/rewards", json={"key": "python-user", "reward": 1})
        eventually(lambda: n_learnt(experiment) == 1)
        assert "1\xa0result" in client.get("/experiments/checkout").text
        assert client.get("/experiments/checkout?control=nobody").status_code == 400


@pytest.mark.services
def test_the_node_provider_gets_decisions(served):
    server, experiment = served
    script = Path(__file__).parent / "node" / "decide.js"
    found, missing = json.loads(subprocess.check_output(["node", script, server.url, TOKEN], timeout=60))
    stored = experiment.decide("node-user")
    assert (found["value"], found["flagMetadata"]) == (
        stored.arm,
        {"decision_id": stored.id, "propensity": stored.propensity},
    )
    assert (missing["value"], missing["errorCode"]) == ("fallback", "FLAG_NOT_FOUND")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--host", "0.0.0.0"], "needs a token"),
        (["serve", "--host", ""], "needs a token"),
        (["serve", "--token", ""], "at least 16"),
        (["serve", "--model", "model.py:mine"], "names its experiment"),
        (["create", "a b", "--model", "conversion", "--arms", "a", "--window", "none"], "name must be"),
        (["create", "a", "--model", "conversion", "--window", "none"], "--arms"),
        (["create", "a", "--model", "linear(0, 1, 3, 2, 1)", "--arms", "a", "--window", "none"], "--context"),
        (["create", "a", "postgresql://me:hunter2@127.0.0.1/db", "--window", "none"], "me:***@"),
    ],
)
def test_a_command_refuses_what_is_unsafe_or_unclear(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_experiment_starts_from_a_prior_or_a_saved_bandit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pb.Prior(pb.models.beta_bernoulli(), {"alpha": 2.0, "beta": 6.0}).save("prior.json")
    (bandit := pb.Bandit(pb.models.beta_bernoulli(1, 1), ["a", "b"])).update("a", 1)
    bandit.save("bandit.json")
    assert main(["create", "fitted", "prior.json", "--arms", "a", "b", "--window", "1h"]) == 0
    assert main(["create", "saved", "bandit.json", "--window", "none", "--floor", "0.4"]) == 0
    assert pb.Experiment.open("fitted").bandit.summary()["mean"].tolist() == pytest.approx([0.25, 0.25])
    saved = pb.Experiment.open("saved")
    assert (n_learnt(saved), saved.decide().propensity) in [(1, pytest.approx(own)) for own in (0.4, 0.6)]


def test_the_core_needs_nothing_of_the_extra():
    program = """
import sys
sys.modules["sqlalchemy"] = sys.modules["starlette"] = None
from probbandit import *
Experiment.open("test")
"""
    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert 'pip install ".[serve]"' in failed.stderr.splitlines()[-1]


@pytest.mark.slow
def test_the_how_to_gets_a_decision_by_curl(tmp_path):
    install, *commands = examples(ROOT / "docs" / "serving.md", "sh")[0].splitlines()
    assert (install, len(commands)) == ('pip install ".[serve]"', 4)
    script = "\n".join(["set -e", "trap 'kill %1; wait' EXIT", *commands]).replace("8000", str(free_port()))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.check_output(
        ["bash", "-c", script], cwd=tmp_path, env=environment, text=True, timeout=300
    )
    log = pb.Experiment.open("checkout", f"sqlite:///{tmp_path}/probbandit.db").log()
    assert log["reward"].tolist() == [1]
    assert f'"decision_id":"{log["decision_id"][0]}"' in printed


@pytest.mark.slow
def test_no_worker_outlives_a_server_that_is_killed(tmp_path):
    with Server(f"sqlite:///{tmp_path}/a.db", "--workers", 2) as server:
        server.process.kill()
        server.process.wait()
        eventually(lambda: server.status() is None)


class Client(threading.Thread):
    """Asks for keys that other clients ask for too, and sends each reward until that is acknowledged."""

    def __init__(self, url, seed, newest, done):
        super().__init__()
        self._http = httpx2.Client(base_url=url, timeout=60, trust_env=False)
        self._random, self._newest, self._done = random.Random(seed), newest, done
        self.decisions, self.rewarded, self.statuses = [], set(), set()

    def _post(self, path, body):
        while not self._done.is_set():
            with suppress(httpx2.TransportError):
                self.statuses.add((response := self._http.post(path, json=body)).status_code)
                if response.status_code == 200:
                    return response.json()
            time.sleep(0.05)
        return None

    def run(self):
        while not self._done.is_set():
            key = self._newest[0] = self._newest[0] + self._random.choice([0, 1, 1])
            if answer := self._post("/ofrep/v1/evaluate/flags/test", {"context": {"targetingKey": key}}):
                self.decisions.append((str(key), answer["metadata"]["decision_id"], answer["value"]))
                if self._post("/experiments/test/rewards", {"key": key, "reward": int(key % 3 == 0)}):
                    self.rewarded.add(str(key))
        self._http.close()


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_or_doubled_by_kills_and_restarts(storage, request):
    experiment, is_sqlite = clicks(storage, floor=0.2), storage.startswith("sqlite")
    server, newest, done = Server(storage, "--workers", 2, "--refresh", 0.05), [0], threading.Event()
    clients = [Client(server.url, seed, newest, done) for seed in range(6)]

    def make_progress():
        start = newest[0]
        eventually(lambda: newest[0] > start + 200)

    def refresh_too():
        while not done.wait(0.1):
            with suppress(pb.StorageError):
                experiment.refresh()

    with ThreadPoolExecutor(1) as pool:
        refreshing = pool.submit(refresh_too)
        try:
            for client in clients:
                client.start()
            for life in range(4 if is_sqlite else 20):
                with server:
                    make_progress()
                    if not is_sqlite and life % 7 == 3:
                        (postgres := request.getfixturevalue("postgres")).stop()
                        try:
                            eventually(lambda: server.status() == 503)
                        finally:
                            postgres.start()
                        make_progress()
        finally:
            done.set()
            for client in clients:
                client.join()
        refreshing.result()

    assert set().union(*(own.statuses for own in clients)) <= ({200} if is_sqlite else {200, 503})
    stored, rewards = experiment.log(pending=True), experiment.rewards()
    assert stored["key"].is_unique
    assert rewards["key"].is_unique
    acknowledged = {each for own in clients for each in own.decisions}
    assert acknowledged <= set(stored[["key", "decision_id", "arm"]].itertuples(index=False, name=None))
    assert set().union(*(own.rewarded for own in clients)) <= set(rewards["key"])
    truth = stored[stored["key"].isin(rewards["key"])].assign(
        reward=lambda own: own["key"].astype(int) % 3 == 0
    )
    experiment.refresh()
    assert_is_beta_posterior(experiment, truth)
    published = experiment.bandit.summary()
    experiment.rebuild()
    pd.testing.assert_frame_equal(experiment.bandit.summary(), published, rtol=1e-9)
    print(f"{len(acknowledged):,} decisions were acknowledged, and {len(stored):,} stored.")
