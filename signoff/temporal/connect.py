"""Connecting to Temporal and the store, as the environment says."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.runtime import Runtime, TelemetryConfig

from signoff import otel, settings
from signoff.errors import SignoffError, TemporalUnavailable
from signoff.private_apis import set_data_converter
from signoff.store import Store
from signoff.temporal import embedded, encryption
from signoff.temporal.rpc import RPC_TIMEOUT, describe_namespace, talking_to_temporal
from signoff.temporal.services import Services
from signoff.text import preview

_CLIENTS_FILES = "TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH"
# The SDK gives the cause only as text. The first that matches is taken.
_TLS_FAULTS = {
    "UnknownIssuer|BadSignature": "its certificate is from an unknown authority. "
    "Set TEMPORAL_TLS_SERVER_CA_CERT_PATH to that authority's certificate.",
    "NotValidForName": "its certificate is for another name. Set TEMPORAL_TLS_SERVER_NAME to it.",
    r"InvalidCertificate\((Expired|NotValidYet)": "its certificate is out of date. "
    "Renew it, or correct this machine's clock.",
    "KeyMismatch|NoCertificatesPresented|PrivateKey|private key": "the client's certificate and "
    f"key are not a pair. Set both {_CLIENTS_FILES}, to PEM files.",
    "get_system_info": "it refused this client. Check TEMPORAL_API_KEY or, if it wants a "
    f"certificate, {_CLIENTS_FILES}.",
    "": "would not connect with TLS, which a TEMPORAL_API_KEY or a TEMPORAL_TLS variable turns on. "
    "Check the key and the certificates, or set TEMPORAL_TLS=false if the server has no TLS.",
}


@asynccontextmanager
async def open_services(
    temporal: Client | None, database_url: str | None, task_queue: str | None
) -> AsyncIterator[Services]:
    """Whatever is None comes from the environment."""
    ui, home, keys = settings.temporal_ui(), None, list(encryption.keys())
    if temporal is None:
        temporal, embedded_ui = await connect_to_temporal()
        ui, home = ui or embedded_ui, settings.home() if embedded_ui else None
    temporal = Client(**otel.propagating(temporal).config())  # The caller's own stays as it is.
    encrypt_with(temporal)
    namespace = await describe_namespace(temporal)
    with talking_to_temporal(temporal):
        if home and namespace.config.workflow_execution_retention_ttl.ToTimedelta() == timedelta(1):
            await _keep_histories_longer(temporal)
    async with Store.open(database_url or settings.database_url()) as store:
        queue = task_queue or settings.task_queue()
        id = namespace.namespace_info.id
        yield Services(temporal, store, queue, id, ui, embedded_home=home, keys=keys)


def encrypt_with(temporal: Client) -> None:
    set_data_converter(temporal, encryption.data_converter(temporal.data_converter))


async def web_ui() -> str | None:
    """Where people open Temporal's UI, if we know. The embedded server is started if need be."""
    if (ui := settings.temporal_ui()) or _config().get("target_host"):
        return ui
    return (await asyncio.to_thread(embedded.ensure, settings.home())).ui


def silence_the_sdk() -> None:
    """Its core logs to standard output, in the middle of ours, whenever Temporal is away."""
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))


async def _keep_histories_longer(temporal: Client) -> None:
    """The development server has no flag for this, and its own default is one day."""
    request = UpdateNamespaceRequest(namespace=temporal.namespace)
    request.config.workflow_execution_retention_ttl.FromTimedelta(embedded.RETENTION)
    await temporal.workflow_service.update_namespace(request, retry=True, timeout=RPC_TIMEOUT)


async def connect_to_temporal() -> tuple[Client, str | None]:
    """With the address of its Web UI, if it is the embedded server."""
    config, ui = _config(), None
    if not config.get("target_host"):
        server = await asyncio.to_thread(embedded.ensure, settings.home())
        config["target_host"], ui = server.address, server.ui
    try:
        return await asyncio.wait_for(Client.connect(**config), RPC_TIMEOUT.total_seconds()), ui
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise TemporalUnavailable("temporal_unavailable", await _why_not(config, error)) from error


def _config() -> ClientConnectConfig:
    # The SDK takes an empty variable for a value, and turns TLS on for an empty API key.
    ours = {name: settings.get(name) for name in os.environ if name.startswith("TEMPORAL_")}
    variables = {name: value for name, value in (dict(os.environ) | ours).items() if value}
    if "TEMPORAL_TLS" in variables:  # And it reads "No" as yes.
        variables["TEMPORAL_TLS"] = _switch(variables["TEMPORAL_TLS"])
    try:
        return ClientConfig.load_client_connect_config(override_env_vars=variables)
    except Exception as error:  # The SDK doesn't export its ConfigError.
        message = f"{preview(str(error))}. Check the TEMPORAL_ variables and temporal.toml."
        raise SignoffError("invalid_temporal_config", message) from None


def _switch(word: str) -> str:
    from pydantic import TypeAdapter

    try:
        return str(TypeAdapter(bool).validate_python(word)).lower()
    except ValueError:
        message = f"TEMPORAL_TLS is {preview(word)!r}. Set it to true or false."
        raise SignoffError("invalid_temporal_config", message) from None


async def _why_not(config: ClientConnectConfig, error: Exception) -> str:
    address = config["target_host"]
    host, _, port = address.rpartition(":")
    if not port.isdigit() or "/" in host:
        return f"Cannot reach Temporal at {address}. Write TEMPORAL_ADDRESS like localhost:7233."
    try:
        _, opened = await asyncio.wait_for(asyncio.open_connection(host.strip("[]"), int(port)), 2)
    except (OSError, ValueError, OverflowError):
        return (
            f"Cannot reach Temporal at {address}. Start it, correct TEMPORAL_ADDRESS, or unset "
            "that to use the embedded server."
        )
    opened.close()
    if config.get("tls"):
        fault = next(words for sign, words in _TLS_FAULTS.items() if re.search(sign, str(error)))
        return f"{address} is up, but {fault}"
    return (
        f"{address} is up, but did not answer as Temporal. TEMPORAL_ADDRESS takes its gRPC port "
        "(usually 7233), and not the Web UI's. If it needs TLS, set TEMPORAL_TLS=true."
    )
