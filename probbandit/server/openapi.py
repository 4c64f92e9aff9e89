"""The OpenAPI description."""

from typing import Any

import probbandit
from probbandit.experiment.admission import MAX_TEXT
from probbandit.experiment.experiment import NAME
from probbandit.experiment.rewarding import MAX_REWARDS
from probbandit.server.protocol import FLAGS, MAX_BODY

type Schema = dict[str, Any]

_TEXT, _NUMBER, _COUNT = {"type": "string"}, {"type": "number"}, {"type": "integer", "minimum": 0}
_IDENTIFIER = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_TEXT}
_FAILURES = {
    400: "The request is not valid.",
    401: "The token is missing or wrong.",
    403: "The request came from another origin, or under another host name.",
    404: "There is no such experiment or decision.",
    409: "The decision has another reward already.",
    413: f"The body is over {MAX_BODY:,} bytes.",
    415: "The body is not marked as JSON.",
    503: "The database is down, or the server lacks the experiment's model. The request is safe to repeat.",
}


def _object(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _operation(name: str, about: str, result: Schema, failures: list[int], **more: object) -> Schema:
    errors = {
        str(status): {"description": _FAILURES[status], **_json(_named("Failure"))} for status in failures
    }
    responses = {"200": {"description": "It succeeded.", **result}, **errors}
    return {"operationId": name, "summary": about, "responses": responses, **more}


def description() -> Schema:
    name = {
        "name": "name",
        "in": "path",
        "required": True,
        "schema": _TEXT | {"pattern": f"^{NAME.pattern}$"},
    }
    amounts = {"oneOf": [{"type": ["number", "boolean"]}, {"type": "object"}]}
    reward = _object({"reward": amounts}, {"decision_id": _TEXT, "key": _IDENTIFIER, "event_id": _IDENTIFIER})
    decision = {
        "key": _TEXT,
        "value": {"type": ["string", "number", "boolean"]},
        "reason": _TEXT,
        "variant": _TEXT,
    }
    schemas = {
        "Evaluation": _object({}, {"context": _object({}, {"targetingKey": _IDENTIFIER})}),
        "Decision": _object(decision | {"metadata": _object({"decision_id": _TEXT, "propensity": _NUMBER})}),
        "Reward": reward
        | {"additionalProperties": False, "oneOf": [{"required": [own]} for own in ("decision_id", "key")]},
        "Receipt": _object(dict.fromkeys(["counted", "repeated", "late"], _COUNT)),
        "Failure": _object({"errorCode": _TEXT, "errorDetails": _TEXT}, {"key": _TEXT}),
    }
    rewards = {
        "oneOf": [_named("Reward"), {"type": "array", "items": _named("Reward"), "maxItems": MAX_REWARDS}]
    }
    options = [
        {"name": "control", "in": "query", "schema": _TEXT},
        {"name": "check", "in": "query", "schema": {"type": "boolean"}},
    ]
    decide = _operation(
        "decide",
        "Pick and store an arm. A targetingKey that has had a decision gets the same one again.",
        _json(_named("Decision")),
        [own for own in _FAILURES if own != 409],
        parameters=[name],
        requestBody=_json(_named("Evaluation")),
    )
    add_rewards = _operation(
        "reward",
        "Store one reward or a list of them, all or nothing.",
        _json(_named("Receipt")),
        list(_FAILURES),
        parameters=[name],
        requestBody={"required": True, **_json(rewards)},
    )
    report = _operation(
        "report",
        "The report page.",
        {"content": {"text/html": {}}},
        [400, 401, 403, 404, 503],
        parameters=[name, *options],
    )
    health = _operation(
        "health", "Whether the database answers.", _json(_object({"status": _TEXT})), [403, 503], security=[]
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "probbandit", "version": probbandit.__version__},
        "paths": {
            f"{FLAGS}/{{name}}": {"post": decide},
            "/experiments/{name}/rewards": {"post": add_rewards},
            "/experiments/{name}": {"get": report},
            "/health": {"get": health},
        },
        "security": [{"bearer": []}, {"key": []}, {}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
            },
        },
    }
