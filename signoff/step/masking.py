"""The mask of the step at work. Its log, its trace, its errors and its result all go through it."""

import logging
import re
import traceback
from contextvars import ContextVar
from typing import Any

from signoff.core.mask import Mask
from signoff.define.tools import Tool

_OF_THE_STACK = re.compile(r'[\s|+]*(?:File "|Traceback \(|During handling|The above exception)')

_current: ContextVar[Mask | None] = ContextVar("mask", default=None)


def mask() -> Mask:
    return _current.get() or Mask()


def use(given: Mask) -> None:
    """For the rest of this task, and for the tasks and threads that it starts."""
    if given:
        _current.set(given)
        _mask_the_log()


def learn(tool: Tool, arguments: Any) -> None:
    """Before the tool's code sees them. An edit or a default is not in the store by then."""
    if tool.masked:
        (current := mask()).tools.setdefault(tool.name, tool.masked)
        current.learn(tool.name, arguments)
        use(current)


def _mask_the_log() -> None:
    """Where records are made, since a filter would cover only one logger or one handler."""
    if getattr(make := logging.getLogRecordFactory(), "__module__", None) == __name__:
        return

    def masked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if current := _current.get():
            _mask_record(record, current)
        return record

    logging.setLogRecordFactory(masked)


def _mask_record(record: logging.LogRecord, current: Mask) -> None:
    try:
        message = record.getMessage()
    except Exception:  # Logging would report that, with the arguments.
        message = f"{record.msg} (its arguments don't fit)"
    is_ours = record.name == "signoff"
    record.msg, record.args = (current.search if is_ours else current.text)(message), ()
    if record.exc_info:
        parts = traceback.format_exception(*record.exc_info)
        masked = (current.search(p) if _OF_THE_STACK.match(p) else current.text(p) for p in parts)
        record.msg = "\n".join([record.msg, *(part.rstrip("\n") for part in masked)])
        record.exc_info = None
