import asyncio
import base64
import sqlite3

import httpx2
import jsonschema
import pytest
from starlette.testclient import TestClient

import probbandit as pb
from probbandit.experiment.database import Database
from probbandit.experiment.records import Records
from probbandit.experiment.shelf import Shelf
from probbandit.server import openapi
from probbandit.server.app import make_app
from probbandit.server.catalog import Source
from probbandit.server.pages import page_of
from tests.experiment.test_experiment import clicks, custom, play

DECIDE, REWARDS = "/ofrep/v1/evaluate/flags/test", "/experiments/test/rewards"
JSON, TOKEN = {"Content-Type": "application/json"}, "a-token-for-the-tests"


def connect(storage, models=(), **options):
    return TestClient(make_app(Source(storage, dict(models)), **options), "http://127.0.0.1:8000")


@pytest.fixture
def storage_file(tmp_path):
    return f"sqlite:///{tmp_path}/a.db"


def as_described(response, path):
    """Its JSON, once that is found to be what the OpenAPI description says."""
    description = openapi.description()
    operation = description["paths"][path.replace("test", "{name}")][response.request.method.lower()]
    schema = operation["responses"][str(response.status_code)]["content"]["application/json"]["schema"]
    jsonschema.validate(response.json(), schema | {"components": description["components"]})
    return response.json()


def test_a_decision_and_its_reward_reach_the_log(storage):
    experiment, client = clicks(storage), connect(storage, keep=["country"])
    context = {"targetingKey": "user", "country": "DE", "email": "a@example.org", "tags": ["x"], "reward": 5}
    answer = as_described(client.post(DECIDE, json={"context": context}), DECIDE)
    stored = experiment.decide("user")
    metadata = {"decision_id": stored.id, "propensity": pytest.approx(0.5)}
    assert answer == {
        "key": "test",
        "value": stored.arm,
        "variant": stored.arm,
        "reason": "SPLIT",
        "metadata": metadata,
    }
    sent = [{"decision_id": stored.id, "reward": 1}, {"key": "user", "reward": 1}]
    assert as_described(client.post(REWARDS, json=sent), REWARDS) == {"counted": 1, "repeated": 1, "late": 0}
    assert client.post(REWARDS, json=sent[0]).json()["repeated"] == 1
    log = experiment.log().drop(columns=["decision_id", "decided_at", "period", "propensity"])
    assert log.to_dict("records") == [{"key": "user", "arm": stored.arm, "reward": 1, "country": "DE"}]


def test_a_value_has_its_labels_type(storage_file):
    clicks(storage_file, arms=[10, 20])
    answer = connect(storage_file).post(DECIDE).json()
    assert (answer["value"], answer["variant"]) in [(10, "10"), (20, "20")]


@pytest.mark.parametrize(
    ("path", "body", "status", "code", "cause"),
    [
        (DECIDE, "{", 400, "PARSE_ERROR", "not JSON"),
        (DECIDE, b"\xff{}", 400, "PARSE_ERROR", "not JSON"),
        (DECIDE, "[" * 100_000, 400, "PARSE_ERROR", "not JSON"),
        (DECIDE, '{"targetingKey": "user"}', 400, "INVALID_CONTEXT", '"context"'),
        (DECIDE, '{"context": []}', 400, "INVALID_CONTEXT", '"context"'),
        (DECIDE, '{"context": {"targetingKey": "\\ud800"}}', 400, "INVALID_CONTEXT", "printable"),
        (DECIDE, " " * 1_000_001, 413, "GENERAL", "1,000,000 bytes"),
        (REWARDS, "", 400, "GENERAL", "must be a dict"),
        (REWARDS, '{"key": "user", "reward": NaN}', 400, "GENERAL", "finite"),
        (REWARDS, f'{{"key": "user", "reward": 1{"0" * 400}}}', 400, "GENERAL", "finite"),
        (REWARDS, '{"key": "user", "reward": 0}', 409, "GENERAL", "already"),
        (REWARDS, '{"key": "nobody", "reward": 1}', 404, "GENERAL", "'nobody'"),
        (REWARDS, str([{"key": 1, "reward": 1}] * 1001).replace("'", '"'), 400, "GENERAL", "at most 1,000"),
    ],
    ids=lambda value: str(value)[-20:].strip(),
)
def test_bad_input_is_refused_with_its_cause(storage_file, path, body, status, code, cause):
    experiment = clicks(storage_file)
    experiment.reward(experiment.decide("user").id, 1)
    response = connect(storage_file).post(path, content=body, headers=JSON)
    failure = as_described(response, path)
    assert (response.status_code, failure["errorCode"]) == (status, code)
    assert cause in failure["errorDetails"]
    assert len(experiment.log(pending=True)) == len(experiment.rewards()) == 1


def test_an_experiment_is_served_from_when_it_is_created(storage_file):
    client = connect(storage_file)
    assert client.post(DECIDE).json() == {
        "key": "test",
        "errorCode": "FLAG_NOT_FOUND",
        "errorDetails": "There is no experiment 'test'.",
    }
    clicks(storage_file)
    assert client.post(DECIDE).status_code == 200


def test_a_custom_model_comes_from_the_command_line_alone(storage_file):
    pb.Experiment.create("test", pb.Bandit(custom, 2), window=None, storage=storage_file)
    response = connect(storage_file).post(DECIDE)
    assert (response.status_code, "--model" in response.text) == (503, True)
    assert connect(storage_file, {"test": lambda: custom}).post(DECIDE).status_code == 200


def test_a_broken_database_is_a_503_that_hides_where_it_is(storage_file, tmp_path):
    clicks(storage_file)
    client, connection = connect(storage_file), sqlite3.connect(tmp_path / "a.db", autocommit=True)
    connection.execute("ALTER TABLE probbandit_experiments RENAME TO away")
    for response in client.post(DECIDE), client.get("/health"):
        assert (response.status_code, "a.db" in response.text) == (503, False)
    connection.execute("ALTER TABLE away RENAME TO probbandit_experiments")
    connection.close()
    assert client.post(DECIDE).status_code == client.get("/health").status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_a_page_on_another_origin_is_refused(storage_file, headers, status):
    experiment = clicks(storage_file)
    response = connect(storage_file).post(DECIDE, content="{}", headers=JSON | headers)
    assert (response.status_code, len(experiment.log(pending=True))) == (status, status == 200)
    assert "access-control-allow-origin" not in response.headers


def test_a_token_guards_all_but_the_health_check(storage_file):
    clicks(storage_file)
    client, basic = connect(storage_file, token=TOKEN), base64.b64encode(f":{TOKEN}".encode()).decode()
    for headers in (
        {"Authorization": f"Bearer {TOKEN}"},
        {"X-API-Key": TOKEN},
        {"Authorization": f"Basic {basic}"},
    ):
        assert client.post(DECIDE, headers=headers | {"Host": "bandits.example"}).status_code == 200
        assert client.post(DECIDE, headers=headers | {"Origin": "http://other.example"}).status_code == 403
    for headers in {}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": b"Basic \xff"}:
        responses = [client.post(path, headers=headers) for path in (DECIDE, REWARDS)]
        responses += [client.get(path, headers=headers) for path in ("/experiments/test", "/openapi.json")]
        assert {own.status_code for own in responses} == {401}
    assert client.get("/health").status_code == 200


def test_the_description_has_every_endpoint(storage_file):
    client = connect(storage_file)
    undescribed = {route.path for route in client.app.routes} - client.get("/openapi.json").json()[
        "paths"
    ].keys()
    assert undescribed == {"/openapi.json", "/ofrep/v1/evaluate/flags"}


def test_the_page_is_of_the_published_bandit_and_keeps_labels_as_text(storage_file):
    experiment = clicks(storage_file, arms=["<script>", "b"])
    play(experiment, 50)
    experiment.refresh()
    play(experiment, 7)
    page = page_of(Shelf(Records(Database(storage_file, may_create=False), "test")), "b", check=False)
    assert "<script>" not in page
    assert all(
        text in page for text in ("&lt;script&gt;", "50\xa0results", "7 decisions", "Lift over the control")
    )
    assert "The log has" not in page


def test_requests_that_arrive_together_each_get_their_own_answer(storage):
    experiment, keys = clicks(storage), [*"abab", "", None, None, "early"]
    early = experiment.decide("early")

    async def ask_all():
        transport = httpx2.ASGITransport(make_app(Source(storage)))
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await asyncio.gather(
                *(client.post(DECIDE, json={"context": {"targetingKey": key}}) for key in keys)
            )

    responses = asyncio.run(ask_all())
    assert [own.status_code for own in responses] == [400 if key == "" else 200 for key in keys]
    ids = [own.json()["metadata"]["decision_id"] for own in responses if own.is_success]
    assert ids[:4] == [experiment.decide(key).id for key in "abab"]
    assert ids[-1] == early.id
    assert sorted(set(ids)) == sorted(experiment.log(pending=True)["decision_id"])
    assert len(set(ids)) == 5
