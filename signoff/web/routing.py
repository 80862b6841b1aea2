"""What routes share: a caller who has been identified, a body of bounded size, files and pages."""

import json
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, BaseModel
from starlette.datastructures import MutableHeaders, UploadFile
from starlette.types import Message

from signoff.client.caller import Caller
from signoff.client.search import room_for
from signoff.define.files import MAX_FILE_BYTES, MAX_FILES, File, is_readable
from signoff.errors import SignoffError
from signoff.web import shapes
from signoff.web.gateway import Gateway, gateway_of, identify

T = TypeVar("T")

MAX_BODY_BYTES = 1_000_000

_FORM = "multipart/form-data"
_FILES = {
    "type": "array",
    "items": {"type": "string", "format": "binary"},
    "example": [],
    "description": f"PNG, JPEG, GIF, WebP or PDF: {MAX_FILES} at most, and "
    f"{MAX_FILE_BYTES // 10**6} MB in all.",
}
_WORDS = ("input", "text")  # Beside files, they may be left out.


def takes_files(body: type[BaseModel]) -> dict[str, Any]:
    """As a route's `openapi_extra`: its body as a form. Only such a route reads one."""
    schema = body.model_json_schema()
    # With no example, /docs would fill a field with the word "string", and send that.
    fields = {
        name: {"type": "string", "example": schema["examples"][0].get(name, "")}
        | {"description": field.description or ""}
        for name, field in body.model_fields.items()
    }
    required = [name for name in schema.get("required", ()) if name not in _WORDS]
    form = {"type": "object", "properties": fields | {"files": _FILES}, "required": required}
    return {"requestBody": {"content": {_FORM: {"schema": form}}}}


def guarded_router(prefix: str) -> APIRouter:
    return APIRouter(
        prefix=prefix,
        route_class=_GuardedRoute,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # For the OpenAPI document.
        responses={"default": {"model": shapes.Failure, "description": "An error"}},
    )


class _GuardedRoute(APIRoute):
    """Identifies the caller first. FastAPI would read the body before it ran a dependency."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request.scope["signoff.caller"] = await identify(request)
            is_form = request.headers.get("content-type", "").startswith(_FORM)
            if is_form and self.openapi_extra:
                names = self.openapi_extra["requestBody"]["content"][_FORM]["schema"]["properties"]
                request = await _as_json(limited(request, MAX_BODY_BYTES + MAX_FILE_BYTES), names)
            else:
                request = limited(request)
            # Every other body here is JSON, and `curl -d` calls it a form.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(request)

        return guarded


def limited(request: Request, limit: int = MAX_BODY_BYTES) -> Request:
    """Not by Starlette's own limit, which answers in plain text whatever the error handlers say."""
    too_large = HTTPException(413, f"A body is limited to {limit:,} bytes. Send less.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0

    async def counted() -> Message:  # A chunked body declares no length.
        nonlocal size
        message = await request.receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise too_large
        return message

    return Request(request.scope, counted)


async def _as_json(request: Request, names: Collection[str]) -> Request:
    """Keep a form's files for `Uploads`. Its other fields stand for those of the route's JSON."""
    fields: dict[str, Any] = {name: "" for name in _WORDS if name in names}
    request.state.files = []
    async with request.form(max_files=MAX_FILES, max_fields=20) as form:
        for name, value in form.multi_items():
            if not (value.filename or value.size if isinstance(value, UploadFile) else value):
                continue  # A browser also sends the fields that were left empty.
            if isinstance(value, UploadFile):
                request.state.files.append(File(await value.read(), name=value.filename or ""))
            elif name == "files":
                raise SignoffError("invalid_file", "Send the file itself: curl -F files=@PATH")
            else:  # Browsers send a form's line ends as CRLF.
                fields[name] = _object(value) if name == "values" else value.replace("\r\n", "\n")

    async def receive() -> Message:
        return {"type": "http.request", "body": json.dumps(fields).encode()}

    return Request(request.scope, receive)


def _object(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise SignoffError("invalid_input", "In a form, `values` is a JSON object.") from None


async def _files(request: Request) -> list[File]:
    return list(getattr(request.state, "files", ()))


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["signoff.caller"]
    return caller


@dataclass
class _Page:
    """A list is a plain JSON array. If there is more, the `Link` header says where."""

    request: Request
    response: Response
    limit: Annotated[int, Query(ge=1, le=500)] = 100

    @property
    def wanted(self) -> int:
        """One more than fits, which shows whether there is a next page."""
        return self.limit + 1

    def of(self, found: Sequence[T], next: Callable[[T], dict[str, Any]]) -> list[T]:
        """`next` turns this page's last item into the next page's parameters."""
        self.limit = room_for(found[: self.limit])  # Of large ones, fewer fit.
        if len(found) > self.limit:
            url = self.request.url.include_query_params(**next(found[self.limit - 1]))
            self.response.headers["Link"] = f'<{url}>; rel="next"'
        return list(found[: self.limit])

    async def gathered(
        self, parts: AsyncGenerator[list[T], None], next: Callable[[T], dict[str, Any]]
    ) -> list[T]:
        """`of`, reading no further than shows that there is a next page."""
        found: list[T] = []
        async with aclosing(parts):
            async for part in parts:
                if room_for(found := found + part) < len(found):
                    break
        return self.of(found, next)

    def sliced(self, everything: Sequence[T], offset: int) -> list[T]:
        return self.of(everything[offset:], lambda _: {"offset": offset + self.limit})


def download(file: File) -> Response:
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"}
    media_type = file.media_type if is_readable(file) else "application/octet-stream"
    return Response(file.data, headers=headers, media_type=media_type)


# Paths are matched still encoded, so that a "/" in an id cannot pass for part of a route.
Id = Annotated[str, AfterValidator(unquote)]
Key = Annotated[str | None, Header(alias="idempotency-key")]
Page = Annotated[_Page, Depends()]
TheCaller = Annotated[Caller, Depends(_caller)]
TheGateway = Annotated[Gateway, Depends(gateway_of)]
Uploads = Annotated[list[File], Depends(_files)]
