"""A codec server, through which Temporal's Web UI and its command line read encrypted histories."""

import logging
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from google.protobuf import json_format
from starlette.middleware.base import RequestResponseEndpoint
from temporalio.api.common.v1 import Payloads

from signoff.errors import SignoffError
from signoff.temporal.encryption import Codec

_LOOPBACK = ("127.0.0.1", "localhost")
_USUAL_PORTS = {"http": 80, "https": 443}

log = logging.getLogger("signoff")


def origins_of(ui: str) -> list[str]:
    """As a browser writes it. People open a local UI under either of its names."""
    try:
        url = urlsplit(ui)
        port = "" if url.port in (_USUAL_PORTS[url.scheme], None) else f":{url.port}"
        host = (url.hostname or "").encode("idna").decode()
    except (KeyError, ValueError):
        host = port = ""
    if not host:
        message = "SIGNOFF_TEMPORAL_UI must be like http://localhost:8233."
        raise SignoffError("invalid_setting", message)
    hosts = _LOOPBACK if host in _LOOPBACK else [f"[{host}]" if ":" in host else host]
    return [f"{ui.partition(':')[0].lower()}://{each}{port}" for each in hosts]


def build_app(codec: Codec, origins: list[str]) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.post("/encode")
    @app.post("/decode")
    async def convert(request: Request) -> Response:
        try:
            given = json_format.Parse(await request.body(), Payloads(), ignore_unknown_fields=True)
            await (codec.encode_wrapper if request.url.path == "/encode" else codec.decode_wrapper)(
                given
            )
        except (json_format.ParseError, ValueError):
            return _refuse(400, 'The body must be JSON, as in {"payloads": []}.')
        except SignoffError as error:
            return _refuse(400, error.message)
        fields = json_format.MessageToJson(given, always_print_fields_with_no_presence=True)
        return Response(fields, media_type="application/json")

    app.add_middleware(
        CORSMiddleware,
        allow_origins=origins,
        allow_methods=["POST"],
        allow_headers=["*"],
        allow_credentials=True,
        allow_private_network=True,
    )

    @app.middleware("http")
    async def keep_others_out(request: Request, answer: RequestResponseEndpoint) -> Response:
        # Another site's name can be made to resolve to this machine.
        if request.headers.get("host", "").partition(":")[0].lower() not in _LOOPBACK:
            return _refuse(403, "This server answers only as 127.0.0.1 or localhost.")
        if (origin := request.headers.get("origin")) not in (None, *origins):
            remedy = "If that is Temporal's UI, set SIGNOFF_TEMPORAL_UI to it."
            return _refuse(403, f"A page at {origin!r} was refused. {remedy}")
        return await answer(request)

    return app


def _refuse(status: int, reason: str) -> Response:
    log.warning("%s", reason)  # The UI shows only that the call has failed.
    return PlainTextResponse(reason, status)
