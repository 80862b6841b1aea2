"""A reply in the making: the text that readers have, and the deltas not yet stored."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, TypeVar

from signoff.store.runs.turns import Delta

T = TypeVar("T")

_BATCH_SECONDS = 0.04


class Draft:
    def __init__(self, text: str = "", shown: bool = False) -> None:
        self._pieces = [text]
        self._shown = shown or bool(text)
        self._pending: list[Delta] = []
        self.taken = int(self._shown)  # At least so many deltas have gone to the store.

    @property
    def text(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    def add(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if not text:
            return
        self._shown = True
        if kind == "text":
            self._pieces.append(text)
        if self._pending and self._pending[-1][0] == kind:
            text = self._pending.pop()[1] + text
        self._pending.append((kind, text))

    def discard(self) -> None:
        if self._shown:
            self._pending.append(("discard", ""))
        self._pieces, self._shown = [], False

    def become(self, text: str) -> None:
        """Make the surviving deltas spell `text`."""
        if not text.startswith(self.text):
            self.discard()
        self.add("text", text[len(self.text) :])

    def take(self) -> list[Delta]:
        taken, self._pending = self._pending, []
        self.taken += len(taken)
        return taken

    async def stored_during(
        self, work: Coroutine[Any, Any, T], store: Callable[[list[Delta]], Awaitable[None]]
    ) -> T:
        """Store deltas in small batches while `work` adds them. The last batch stays pending."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=_BATCH_SECONDS))[0]:
                if self._pending:
                    await store(self.take())
            return task.result()
        finally:
            task.cancel()
