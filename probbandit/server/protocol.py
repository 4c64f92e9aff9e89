"""The JSON that comes in and goes out. Decisions follow OpenFeature's remote evaluation protocol, OFREP."""

import json
from collections.abc import Hashable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from probbandit.experiment import StoredDecision

FLAGS = "/ofrep/v1/evaluate/flags"
MAX_BODY = 1_000_000


class NotJSON(ValueError):
    pass


async def body_of(request: Request) -> Any:
    """None if it is empty."""
    content = bytearray()
    async for part in request.stream():
        content += part
        if len(content) > MAX_BODY:
            raise HTTPException(413, f"The body is over the limit of {MAX_BODY:,} bytes.")
    if not content:
        return None
    # A browser sends no such request to another origin without asking it first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, 'Send JSON, with the header "Content-Type: application/json".')
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise NotJSON(f"The body is not JSON: {error}") from None


def evaluation_context(body: Any) -> dict[str, Any]:
    if body is None or (isinstance(body, dict) and body.keys() <= {"context"}):
        context = {} if body is None or body.get("context") is None else body["context"]
        if isinstance(context, dict):
            return context
    raise ValueError('The body must be as in {"context": {"targetingKey": "user-1", "country": "DE"}}.')


def evaluation(name: str, decision: StoredDecision) -> JSONResponse:
    metadata = {"decision_id": decision.id, "propensity": decision.propensity}
    return JSONResponse(
        {
            "key": name,
            "value": _value(decision.arm),
            "reason": "SPLIT",
            "variant": str(decision.arm),
            "metadata": metadata,
        }
    )


def _value(label: Hashable) -> Hashable:
    return label if type(label) in (str, bool, int, float) else str(label)


def failure(path: str, status: int, details: str, code: str | None = None) -> JSONResponse:
    """Every error has the shape of OFREP's."""
    content = {
        "errorCode": code or "GENERAL",
        "errorDetails": details.encode(errors="replace").decode()[:1000],
    }
    if path.startswith(f"{FLAGS}/"):
        by_status = {400: "INVALID_CONTEXT", 404: "FLAG_NOT_FOUND"}
        content |= {
            "key": path.removeprefix(f"{FLAGS}/")[:100],
            "errorCode": code or by_status.get(status, "GENERAL"),
        }
    return JSONResponse(content, status, {"X-Content-Type-Options": "nosniff"})
