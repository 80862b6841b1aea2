"""From the bytes of a response to the JSON values in it."""

import codecs
import io
import json
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from signoff.wire.faults import ModelFault
from signoff.wire.values import BROKEN, as_dict, parse

DONE = object()

_lenient = json.JSONDecoder(strict=False).decode
_quick = from_json  # It takes less, and what it refuses gets a second reading.


class Decoder:
    """Reads server-sent events, and bare JSON too, since a content type proves nothing.

    A value is given as soon as it parses: some servers leave out the blank line after an event.
    """

    def __init__(self, on_value: Callable[[Any], None]) -> None:
        self._on_value = on_value
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._text = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._line: list[str] = []
        self._data: list[str] = []
        self._bare: list[str] = []
        self._event = ""

    @property
    def unread(self) -> str:
        """What was neither an event nor JSON, such as a proxy's page."""
        return "\n".join(self._bare).strip()

    def feed(self, packet: bytes) -> None:
        # Not `splitlines`, which also splits at U+2028 inside a JSON string.
        *ends, rest = self._text.decode(packet).split("\n")
        if ends:
            ends[0] = "".join([*self._line, ends[0]])
            self._line.clear()
        for line in ends:
            if self._data or self._event == "error":
                self._read(line)
            elif line.startswith("data: {") and (value := parse(line[6:], _quick)) is not BROKEN:
                self._event = ""
                self._on_value(value)
            elif line:
                self._read(line)
        self._line.append(rest)

    def close(self) -> None:
        self.feed(b"\n")
        if (value := parse(self.unread, _lenient)) is not BROKEN:
            self._on_value(value)
        elif self._event == "error":
            self._on_value({"error": "\n".join(self._data) or "no details"})

    def _read(self, line: str) -> None:
        field, _, rest = line.partition(":")
        if field == "data":
            self._read_data(rest.strip().removeprefix("data:").lstrip())
        elif field == "event":
            self._event = rest.strip()
        elif field == "error":
            self._event = "error"
            self._read_data(rest)
        elif not line:
            self._end_event()
        elif field not in ("", "id", "retry"):
            self._read_bare(line)

    def _read_data(self, data: str) -> None:
        if data == "[DONE]" and self._event != "error":
            self._end_event()
            self._on_value(DONE)
        elif data:
            self._data.append(data)
            if (value := parse("\n".join(self._data), _lenient)) is not BROKEN:
                is_bare_error = self._event == "error" and not as_dict(value).get("error")
                self._data, self._event = [], ""
                self._on_value({"error": value or "no details"} if is_bare_error else value)

    def _end_event(self) -> None:
        data, self._data = "\n".join(self._data), []
        if data and self._event == "error":
            self._on_value({"error": data})
        elif data.startswith("{"):
            # Skipping it would leave a hole in the answer, or in a call's arguments.
            raise ModelFault("The stream held an event that is not valid JSON.", transient=True)

    def _read_bare(self, line: str) -> None:
        if line[0] in "{[" and not self.unread.startswith(("{", "[")):
            self._bare.clear()
        self._bare.append(line)
        if line[0] in "{}[]" and (value := parse(self.unread, _lenient)) is not BROKEN:
            self._bare.clear()
            self._on_value(value)
