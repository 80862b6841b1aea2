"""`worker`."""

from __future__ import annotations

import gc
import logging
import signal
from contextlib import AsyncExitStack, suppress
from typing import Annotated

from typer import Argument, Option

from signoff import settings
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import STAND_IN_NOTICE
from signoff.errors import SignoffError
from signoff.text import inert

with lazy_imports():
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import uvloop
    from temporalio import activity, runtime

    from signoff import Agent, Worker, desk
    from signoff.cli.loading import enter_lifespan, load_agent
    from signoff.temporal import encryption

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger("signoff.worker")


def worker(
    agents: Annotated[
        list[str] | None,
        Argument(metavar="[MODULE:AGENT]...", help="Importable from here. Default: the desk."),
    ] = None,
    lifespan: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="Yields the tools' ctx.deps.")
    ] = None,
) -> None:
    """Host agents, until Ctrl-C or SIGTERM."""
    if lifespan and not agents:
        raise SignoffError("invalid_input", "--lifespan is for your own agents. Add MODULE:AGENT.")
    loaded = [load_agent(target) for target in agents or ()]
    _log_to_stderr()
    uvloop.run(_serve(loaded, lifespan))


async def _serve(agents: list[Agent], lifespan: str | None) -> None:
    # The default has a few threads, which tools that use `asyncio.to_thread` would hold.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1000))
    async with AsyncExitStack() as stack:
        deps = await enter_lifespan(lifespan, stack) if lifespan else None
        if not agents:
            agent, deps = await stack.enter_async_context(desk.open_desk())
            agents = [agent]
            if not settings.model_names():
                log.info(STAND_IN_NOTICE)
        stop = _stop_on_signal()
        await stack.enter_async_context(Worker(agents, deps))
        # Steps make many short-lived objects, and what is loaded by now is here to stay.
        gc.freeze()
        gc.set_threshold(20_000, 1, 1)  # Only a full collection frees an evicted workflow.
        names = ", ".join(agent.name for agent in agents)
        log.info("Hosting %s on task queue %r. Ctrl-C stops.", names, settings.task_queue())
        await stop.wait()
        log.info("Draining: steps in flight finish first. A second signal stops at once.")
    log.info("Stopped. Open runs wait for the next worker.")


def _stop_on_signal() -> asyncio.Event:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def drain() -> None:
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, drain)
    return stop


class _Formatter(logging.Formatter):
    """Puts the run's id on a tool's own lines, as signoff does on its own."""

    def format(self, record: logging.LogRecord) -> str:
        unnamed = activity.in_activity() and not hasattr(record, "run")
        record.step = f"run {activity.info().workflow_id}: " if unnamed else ""
        return inert(super().format(record))


class _OneLineAnOutage(logging.Filter):
    """The SDK reports every failed poll, and every task that it has no key for, at length."""

    def __init__(self) -> None:
        self._said_at: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if needed := encryption.key_needed(error):
            line = f"A run waits. {needed}"
        elif "tcp connect error" in record.getMessage():
            line = "Cannot reach Temporal. This worker goes on once it is back."
        else:
            return encryption.KEY_NEEDED not in record.getMessage()  # Its core says it once more.
        if record.created - self._said_at.get(line, 0) > 60:
            self._said_at[line] = record.created
            log.warning("%s", line)
        return False


def _log_to_stderr() -> None:
    """Unless the user's module has set up logging as it wants it."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(step)s%(message)s", "%F %T"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    for chatty in ("alembic", "httpx", "httpx2", "mcp", "temporalio.worker"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    log.setLevel(logging.INFO)
    core_log = logging.getLogger("temporalio.core")
    brief = _OneLineAnOutage()
    for each in ("core", "activity", "worker._workflow"):
        logging.getLogger(f"temporalio.{each}").addFilter(brief)
    forwarding = runtime.LogForwardingConfig(core_log)
    core = runtime.LoggingConfig(runtime.LoggingConfig.default.filter, forwarding)
    with suppress(RuntimeError):  # The user's module has set a runtime.
        runtime.Runtime.set_default(
            runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=core))
        )
