"""All that signoff uses of other packages' private parts. A test fails if one of them moves."""

import signal
from typing import TYPE_CHECKING, Any

from temporalio import activity
from temporalio.client import Client
from temporalio.converter import DataConverter

if TYPE_CHECKING:
    from temporalio.worker import Worker


def workflow_task() -> "activity.WorkflowTaskAttempt | None":
    """The workflow task that this local activity is part of, if the SDK and the server tell."""
    task = getattr(activity.info(), "_workflow_task", None)
    return task if task and task.started_time else None


async def shutdown_requested(worker: "Worker") -> None:
    """The SDK tells a plugin only once the worker has drained."""
    await worker._shutdown_event.wait()


class DecodesOnly(DataConverter):
    """For a codec that encodes nothing. A workflow's commands then go out without a visit."""

    @property
    def _has_codec_or_external_storage(self) -> bool:
        return False


def set_data_converter(client: Client, converter: DataConverter) -> None:
    """In place, so that whoever holds the client can read what its worker writes."""
    client._config["data_converter"] = converter


def unread(body: Any) -> bytes:
    """What an aiohttp `StreamReader` holds. Once its connection has broken, it only raises."""
    return bytes(body._read_nowait(-1))


def uvicorn_is_stopping() -> bool:
    """It waits for open streams, which never end, and ASGI has no way to tell them so."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return bool(getattr(server, "should_exit", False))


def sdk_tracer(tracer: Any) -> Any:
    """OpenTelemetry's own tracer, also where Temporal's replay-safe provider has wrapped it."""
    return getattr(tracer, "_tracer", tracer)
