"""An agent's messages, kept from one turn to the next, so that a turn reads only the new ones."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import Context
from copy import deepcopy
from typing import Any

from signoff.define.model import Message
from signoff.store import RunTx
from signoff.store.messages import transcripts
from signoff.text import text_of
from signoff.turn.prompt import paired

_KEPT_SECONDS = 10  # After a longer tool call, reading them all again goes unnoticed.


def _key(message: Message) -> tuple[str, ...]:
    """With the ids, since most calls have no text, and many results have the same."""
    ids = [call.get("id") for call in message.get("tool_calls") or ()]
    return text_of(message), *map(str, [message.get("tool_call_id"), *ids])


class Messages:
    """Only one attempt has them at a time, and nothing may change them where they are."""

    def __init__(self) -> None:
        self.stored: list[Message] = []
        self.paired: list[Message] = []
        self._lent: list[Message] = []
        self._last: list[transcripts.Stored] = []
        self._by_key: dict[tuple[str, ...], list[Message]] = {}

    def __contains__(self, message: Any) -> bool:
        return message in self._by_key.get(_key(message), ())

    def catch_up(self, tx: RunTx, parent: str) -> Callable[[], "Messages"]:
        """Read what is new. The function adds it, once the lock is free."""
        found = transcripts.of_agent(tx, parent, skip=len(self.stored) - len(self._last))
        # If any has been erased, another is now in the last one's place.
        if found[: len(self._last)] != self._last:
            return Messages().catch_up(tx, parent)
        return lambda: self._add(found)

    def lend(self, messages: Sequence[Message]) -> list[Message]:
        """A copy for hooks to change. Comparing with their last is far quicker than copying."""
        same = self._lent == messages[: len(self._lent)]
        self._lent = self._lent if same else []
        self._lent += deepcopy(messages[len(self._lent) :])
        return self._lent.copy()

    def _add(self, found: list[transcripts.Stored]) -> "Messages":
        new = transcripts.parsed(found[len(self._last) :])
        self.stored, self._last = self.stored + new, found[-1:]
        if paired(new) != new:
            self.paired, self._by_key, new = [], {}, paired(self.stored)
        self.paired = self.paired + new
        for message in new:
            self._by_key.setdefault(_key(message), []).append(message)
        return self


class Recent:
    """Those of the agents whose calls are under way, by run and parent."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], tuple[Messages, asyncio.TimerHandle]] = {}

    def take(self, run: str, parent: str) -> Messages:
        if kept := self._kept.pop((run, parent), None):
            kept[1].cancel()
        return kept[0] if kept else Messages()

    def keep(self, run: str, parent: str, messages: Messages) -> None:
        self.take(run, parent)
        later = asyncio.get_running_loop().call_later
        timer = later(_KEPT_SECONDS, self.take, run, parent, context=Context())
        self._kept[run, parent] = messages, timer
