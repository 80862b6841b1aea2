"""Where a model is, and the credentials for it, from its settings and the environment."""

import base64
import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import httpx2

from signoff import settings
from signoff.define.model import Model
from signoff.wire.faults import ModelFault

_SDKS = {"chat": "openai", "responses": "openai", "anthropic": "anthropic"}
_HOMES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PATHS = {"openai": r"/(chat/completions|responses)$", "anthropic": r"/v1(/messages)?$"}


@dataclass(frozen=True, repr=False)
class Address:
    """`withheld` names the headers that the SDK would add, but that are another endpoint's."""

    sdk: str
    url: httpx2.URL
    key_variable: str
    headers: dict[str, str]
    withheld: list[str]
    query: dict[str, str]
    secrets: list[str]


def identity(model: Model) -> str:
    """Tells models apart in the store. The endpoint is hashed, as a URL can hold a secret."""
    digest = hashlib.sha256(base_url(model).encode(errors="replace")).hexdigest()
    return f"{model.name}@{digest[:12]}"


def base_url(model: Model) -> str:
    sdk = _SDKS[model.api]
    url = (model.base_url or settings.get(f"{sdk.upper()}_BASE_URL")).strip() or _HOMES[sdk]
    return re.sub(_PATHS[sdk], "", url.rstrip("/"))


def address(model: Model) -> Address:
    """Raises `ModelFault` for a setting that no request could work with."""
    sdk, base = _SDKS[model.api], base_url(model)
    url_variable = f"{sdk.upper()}_BASE_URL"
    url, own_query = _parsed(base, "base_url" if model.base_url else url_variable)
    is_home, is_default = base == _HOMES[sdk], base == base_url(Model(model.name, api=model.api))
    # Another provider's endpoint must not be handed the API's own key.
    is_own = is_home or is_default or url.host in _LOOPBACK
    variable = model.api_key_env or (f"{sdk.upper()}_API_KEY" if is_own else "")
    key = settings.get(variable) if variable else ""
    headers = {name.title(): value.strip() for name, value in model.headers.items()}
    if key:
        headers.setdefault("Authorization", f"Bearer {key}")
        if sdk == "anthropic":  # Other servers of this API read only one of the two.
            headers.setdefault("X-Api-Key", key)
    if is_home and not {"Authorization", "X-Api-Key"} & set(headers):
        remedy = f"Set {variable} on the worker, or set {url_variable} to use another endpoint."
        raise ModelFault(f"There is no API key. {remedy}")
    for name, value in headers.items():
        if not ((name + value).isascii() and (name + value).isprintable()):
            source = variable if value == f"Bearer {key}" else f"The header {name}"
            raise ModelFault(f"{source} holds a character that HTTP cannot carry. Set it again.")

    withheld = []
    if not is_default:  # What the SDK reads from the environment is for the endpoint set there.
        custom = os.environ.get(f"{sdk.upper()}_CUSTOM_HEADERS", "").split("\n")
        withheld = [line.partition(":")[0].strip().title() for line in custom if ":" in line]
        withheld += [] if is_home else ["Openai-Organization", "Openai-Project"]
    query = {**own_query, **model.query}
    values = [key, *_credentials_in(url), *headers.values(), *map(str, query.values())]
    # A server may quote a token without the "Bearer" before it.
    secrets = [form for value in values for form in (value, *value.split()[-1:])]
    return Address(sdk, url, variable, headers, withheld, query, secrets)


def _credentials_in(url: httpx2.URL) -> list[str]:
    """Some proxies take their key as the user's name, or as a long part of the path."""
    basic = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    login = [url.username, url.password, basic] if url.userinfo else []
    return login + [part for part in url.path.split("/") if len(part) >= 16]


@lru_cache(256)
def _parsed(base: str, setting: str) -> tuple[httpx2.URL, httpx2.QueryParams]:
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(base)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return url.copy_with(query=None), url.params
    raise ModelFault(f"{setting} is not a URL. Write it like http://localhost:8000/v1.")
