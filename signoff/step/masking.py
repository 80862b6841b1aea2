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


def cover(tool: Tool) -> None:
    """In the step's own task, so that it keeps what a thread of its goes on to `learn`."""
    if tool.masked:
        (current := mask()).tools.setdefault(tool.name, tool.masked)
        use(current)


def learn(tool: Tool, arguments: Any) -> None:
    """Before the tool's code sees them. An edit or a default is not in the store by then."""
    if tool.masked:
        cover(tool)
        mask().learn(tool.name, arguments)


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
    def masked(text: str, is_ours: bool = record.name == "signoff") -> str:
        return (current.search if is_ours else current.text)(current.shortened(text))

    def field(value: Any) -> Any:
        return value if (shown := masked(str(value))) == str(value) else shown

    parts = traceback.format_exception(*record.exc_info) if record.exc_info else []
    stack = [masked(part, bool(_OF_THE_STACK.match(part))).rstrip("\n") for part in parts]
    try:
        if isinstance(record.msg, dict) and not record.args:  # A structured log needs a dict.
            fields = {masked(str(name), True): field(value) for name, value in record.msg.items()}
            record.msg = fields | ({"exception": "\n".join(stack)} if stack else {})
        else:
            record.msg = "\n".join([masked(record.getMessage()), *stack])
    except Exception:  # Logging would report that, with the arguments.
        said = record.msg if isinstance(record.msg, str) else "A message"
        record.msg = "\n".join([masked(f"{said} (its arguments don't fit)"), *stack])
    record.args, record.exc_info = (), None
