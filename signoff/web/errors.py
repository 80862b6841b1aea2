"""Every failure as `{"error": {"code", "message"}}`, under the status that fits it."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from signoff.client.caller import TooManyRuns
from signoff.client.logins import log
from signoff.errors import SignoffError
from signoff.text import clean, preview

_CODES = {
    401: ["unauthorized"],
    403: ["not_allowed"],
    404: [
        "unknown_agent",
        "unknown_run",
        "unknown_session",
        "unknown_call",
        "unknown_file",
        "unknown_request",
        "unknown_tool",
        "unknown_version",
        "unknown_standing",
        "not_exposed",
    ],
    409: [
        "request_closed",
        "already_signed",
        "user_wrote",
        "wrong_kind",
        "not_started",
        "cannot_release",
        "session_busy",
        "run_ended",
        "message_exists",
        "cannot_continue",
        "cannot_undo",
        "run_exists",
    ],
    410: ["pruned"],
    429: ["too_many_messages", "too_many_runs"],
    413: ["input_too_large", "values_too_large", "file_too_large"],
    422: [
        "invalid_input",
        "empty_input",
        "invalid_file",
        "invalid_date",
        "invalid_rules",
        "invalid_standing",
        "malformed",
        "invalid_arguments",
        "blocked",
    ],
}
_STATUS = {code: status for status, codes in _CODES.items() for code in codes}
_OUTAGES = {
    "store_unavailable": "The store is out of reach. Try again shortly.",
    "provider_unavailable": "The login provider is out of reach. Try again shortly.",
    "temporal_unavailable": "Temporal is out of reach. Try again shortly.",
    "key_needed": "The gateway lacks this run's encryption key. Its log says which.",
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
_HTTP_CODES = {
    404: "not_found",
    401: "unauthorized",
    403: "not_allowed",
    405: "method_not_allowed",
    413: "body_too_large",
}
_SEE_THE_LOG = "The gateway could not do that. Its log says why."


def install(app: FastAPI) -> None:
    app.exception_handler(SignoffError)(_ours)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_http)
    app.exception_handler(Exception)(_unexpected)


def for_the_caller(error: SignoffError) -> tuple[int, str]:
    """Its HTTP status, and the message that the caller may read."""
    if status := _STATUS.get(error.code):
        return status, clean(error.message)
    # These messages name hosts and files, which are the operator's business and not the caller's.
    log.warning("%s", error.message)
    return (503, _OUTAGES[error.code]) if error.code in _OUTAGES else (500, _SEE_THE_LOG)


async def _ours(request: Request, error: SignoffError) -> JSONResponse:
    status, message = for_the_caller(error)
    if isinstance(error, TooManyRuns):
        return _failure(status, error.code, message, {"Retry-After": str(error.seconds)})
    return _failure(status, error.code, message, _HEADERS.get(status))


async def _invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    # Of a union's complaints, the one that got furthest in is about what the caller meant.
    problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
    if problem["type"] == "json_invalid":
        return _failure(400, "invalid_json", f"The body is not JSON: {problem['ctx']['error']}.")
    return _failure(422, "invalid_input", f"{_place(problem['loc'])}: {problem['msg']}.")


async def _http(request: Request, error: HTTPException) -> JSONResponse:
    code = _HTTP_CODES.get(error.status_code, "bad_request")
    return _failure(error.status_code, code, str(error.detail), error.headers)


async def _unexpected(request: Request, error: Exception) -> JSONResponse:
    return _failure(500, "internal_error", _SEE_THE_LOG)


def _place(location: tuple[Any, ...]) -> str:
    """A field's path, less the names that pydantic gives to the members of a union."""
    steps = [str(step) for step in location if step != "str" and "[" not in str(step)]
    return preview(".".join(steps), 100)


def _failure(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"error": {"code": code, "message": clean(message)}}, status, headers)
