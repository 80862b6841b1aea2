"""Gathering what a model had read before a call, for `core/origins.py` to search.

Nothing of it is stored again. A passage is found anew for each reader, so erasing takes it along.
"""

import asyncio
import json
import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sql

from signoff.core import origins
from signoff.core.matching import Text, Value
from signoff.core.origins import History, Place, Sighting, Source, Trace
from signoff.core.rules import TOOL
from signoff.core.rules.kinds import Kind
from signoff.core.rules.leaves import Leaf, leaves
from signoff.core.state import WRITES
from signoff.define.files import from_part, referred_to
from signoff.define.inputs import LATE_RESULT, is_late_result
from signoff.define.model import Message
from signoff.store.calls import calls
from signoff.store.db.prepared import Prepared
from signoff.store.db.tables import (
    CallRow,
    Json,
    MessageRow,
    QueuedRow,
    RequestRow,
    RunRow,
    Shown,
    TurnRow,
)
from signoff.store.db.transaction import Db, run_in
from signoff.store.messages import files, pdf_text, queued
from signoff.store.people import agents
from signoff.text import text_of, to_json

T = TypeVar("T")

_SECONDS_FOR_FILES = 20
# Not the store's, which a slow PDF would keep from every other run.
_THREADS = ThreadPoolExecutor(4, "signoff-origins")
# In an imported conversation, which has no rows for its calls: an error, a denial or an edit.
_SIGNOFFS_OWN = re.compile(r'\{"status": "\w+", "(?:kind|note)": "')


class _Call(NamedTuple):
    """The last three are in JSON, and are parsed if they are needed."""

    key: str
    run: str
    parent: str
    turn: int
    position: int
    status: str | None
    effect: str | None
    started_at: float | None
    ended_at: float | None
    tool: str
    source: str
    arguments: str | None

    def given(self) -> Text:
        return _given(json.loads(self.source), json.loads(self.arguments or "null"))


def _so_far(run: Any, *columns: Any) -> sql.Select[*tuple[Any, ...]]:
    """Of a run and the earlier ones of its conversation."""
    same = RunRow.conversation == sql.bindparam("conversation")
    return sql.select(*columns).where(
        run == RunRow.id, same, RunRow.serial <= sql.bindparam("serial")
    )


_OF_A_CALL = [CallRow.table.c[name] for name in _Call._fields]
_UNPARSED = [sql.type_coerce(c, sql.Text) if isinstance(c.type, Json) else c for c in _OF_A_CALL]
_NO_REPLY = (MessageRow.position != 0) | (MessageRow.turn == 0)
_RUNS = Prepared(_so_far(RunRow.id, RunRow.table))
# A reply may have hundreds of calls, and none of them is a source for another.
_BESIDE = sql.and_(
    CallRow.key != sql.bindparam("key"),
    *(each == sql.bindparam(each.name) for each in (CallRow.run, CallRow.parent, CallRow.turn)),
)
_REQUESTS = Prepared(
    _so_far(CallRow.run, RequestRow.table)
    .where(RequestRow.call == CallRow.key, ~_BESIDE)
    .order_by(RequestRow.serial)
)
_CALLS = Prepared(_so_far(CallRow.run, *_UNPARSED).where(~_BESIDE | CallRow.effect.is_not(None)))
_MESSAGES = Prepared(_so_far(MessageRow.run, MessageRow.table).where(_NO_REPLY))
_INSTRUCTIONS = Prepared(
    _so_far(TurnRow.run, TurnRow.table).where(TurnRow.instruction.is_not(None))
)
_LATE_RESULTS = Prepared(
    _so_far(QueuedRow.run, QueuedRow.id, QueuedRow.message).where(~QueuedRow.from_user)
)


async def aside(work: Callable[..., T], *arguments: Any) -> T:
    """For a method of `Conversation`."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


class Conversation:
    """Up to one call. Making it reads the store, and its methods read only PDFs from there.

    A reversal has its original's arguments, and so its origins.
    """

    def __init__(self, db: Db, key: str) -> None:
        call = calls.brief(db, key)
        self._call = call = calls.brief(db, call.undoes) if call and call.undoes else call
        self.run = run = db.one(RunRow, {RunRow.id: call.run if call else run_in(key)})

        own = {name: getattr(call, name, None) for name in ("key", "run", "parent", "turn")}

        def rows(query: Prepared) -> list[list[Any]]:
            return query.select(db.connection, vars(run) | own)

        self._runs = {each.id: each for each in map(RunRow.of, rows(_RUNS))}
        self._asked = defaultdict[str, list[RequestRow]](list)
        for row in map(RequestRow.of, rows(_REQUESTS)):
            self._asked[row.call].append(row)
        self._calls = list(map(_Call._make, rows(_CALLS)))
        self._messages = list(map(MessageRow.of, rows(_MESSAGES)))
        self._find_file = files.finder(db, run.conversation)
        self._instructions = list(map(TurnRow.of, rows(_INSTRUCTIONS)))
        self._late = {text_of(message): key for key, message in rows(_LATE_RESULTS)}
        imports = any(not row.turn and row.message.get("tool_calls") for row in self._messages)
        self._reads = agents.names_of_reads(db, run.agent) if imports else set()

    def trace(self, arguments: Mapping[str, Any], kind: Kind, editor: str | None = None) -> Trace:
        """`editor` has just written these arguments."""
        try:
            return self._trace(self._call, arguments, kind, editor) if self._call else Trace()
        except Exception:  # The request still opens, and to a rule every value is a stray.
            logging.getLogger("signoff").exception("Origins could not be traced in %s", self.run.id)
            return Trace()

    def sightings(self, value: Any) -> list[Sighting]:
        return origins.sightings(Value(value), self._history())

    def _trace(
        self, call: CallRow, arguments: Mapping[str, Any], kind: Kind, editor: str | None
    ) -> Trace:
        authors = self._authors(call.key, (arguments, editor))
        unedited = None if call.turn else "caller"

        def author(leaf: Leaf) -> str | None:
            return authors.get((leaf.field, leaf.value)) or unedited

        sent = Text(to_json(arguments) if editor else call.source)
        return origins.trace(arguments, kind, self._history(), sent, author)

    def _authors(self, key: str, *more: tuple[Mapping[str, Any], str | None]) -> dict[Any, Any]:
        """Who wrote each value of an edited call. One that has only moved in a list is not new."""
        rows = [row for row in self._asked[key] if row.opened.kind == "approval"]
        edits: list[tuple[Mapping[str, Any], str | None]] = [
            (c.arguments, c.by) for row in rows if (c := row.closed) and c.arguments is not None
        ]
        edits += [each for each in more if each[1]]
        user, found = self._runs[run_in(key)].user, dict[Any, str | None]()
        for arguments, by in [(rows[0].opened.arguments, None), *edits] if edits else ():
            for leaf in leaves(arguments):
                found.setdefault((leaf.field, leaf.value), by and _person(by, user))
        return found

    def _history(self) -> History:
        if not (self._call and self._call.turn):
            return History()
        self._deadline = time.monotonic() + _SECONDS_FOR_FILES
        self._by_key = {call.key: call for call in self._calls}
        self._by_slot = {(c.run, c.parent, c.turn, c.position): c for c in self._calls}
        self._imported: dict[Any, tuple[str, Callable[[], Text]]] = {}
        writes = [(self._place(call), call) for call in self._calls if call.effect in WRITES]
        self._writes = [(place, cache(call.given)) for place, call in writes]
        self._starts = [(place, call.started_at) for place, call in writes if call.started_at]
        self._by_agent = defaultdict[str, list[tuple[Place, Any]]](list)
        rows: list[MessageRow | TurnRow] = [*self._messages, *self._instructions]
        for row in rows:
            self._by_agent[row.parent].append((self._place(row), row))
        return History(list(self._before(self._call)), self._writes)

    def _place(self, row: CallRow | _Call | MessageRow | TurnRow) -> Place:
        parent = self._by_key.get(row.parent)
        above = self._place(parent) if parent else (self._runs[row.run].serial,)
        return *above, row.turn, getattr(row, "position", 0)

    def _before(self, call: CallRow | _Call) -> Iterator[Source]:
        """A sub-agent knows of its parent's sources only what its task says."""
        if parent := self._by_key.get(call.parent):
            run, task = self._runs[call.run], self._task(parent)
            handed = _spelt(run.given_values)
            given = [Source("instruction" if run.trusted_values else "user", handed, run.id)]
            yield from _through([*self._before(parent), *given], task)
        yield from self._read_by(call.parent, (*self._place(call)[:-1], 0))

    def _task(self, call: _Call) -> list[Text]:
        first = (row for _, row in self._by_agent[call.key] if not row.turn)
        return next((_as_shown(row.message, row.shown) for row in first), [Text("")])

    def _read_by(self, agent: str, until: Place | None = None) -> Iterator[Source]:
        for place, row in sorted(self._by_agent[agent], key=lambda each: each[0]):
            if until and place > until:
                return
            run = self._runs[row.run]
            if isinstance(row, TurnRow):
                yield _instruction(run, place, row.instruction or {})
            elif row.turn and row.position > 0:  # With no call, it asks for a repair.
                if call := self._by_slot.get((row.run, row.parent, row.turn, row.position)):
                    yield from self._result(call, place, row, text_of(row.message))
            elif row.turn and (key := self._late.get(text_of(row.message))):
                told = json.loads(text_of(row.message).removeprefix(LATE_RESULT))
                yield from self._result(self._by_key[key], place, row, told["result"])
            elif not agent:  # Or it is a task.
                yield from self._input(run, place, row)

    def _input(self, run: RunRow, place: Place, row: MessageRow) -> Iterator[Source]:
        """Only the server can import a conversation. The gateway takes no role but the user's."""
        message, role = row.message, row.message["role"]
        place = place if row.turn else (run.serial, row.position - len(self._messages), 1)
        source = Source("user", Text(text_of(message)), run.id)
        if role == "assistant":
            for made in message.get("tool_calls") or ():
                tool, sent = made["function"]["name"], made["function"].get("arguments")
                given = cache(partial(_given, sent))
                self._imported[made["id"]] = tool, given
                self._writes += [] if tool in self._reads else [(place, given)]
        elif role in ("system", "developer"):
            yield from self._parts(replace(source, origin="instruction"), row, "instruction")
        elif role == "user" and not is_late_result(message):
            yield from self._parts(source, row, "file")
        elif role == "tool" and (made := self._imported.get(message.get("tool_call_id"))):
            source = replace(source, origin=TOOL + made[0], place=place, given=made[1])
            if not _SIGNOFFS_OWN.match(source.text.raw):
                yield from self._parts(source, row, source.origin)

    def _result(self, call: _Call, place: Place, row: MessageRow, text: str) -> Iterator[Source]:
        was_waiting = self._runs[call.run].last_queued and text == queued.placeholder(call.key)
        if call.status != "ok" or not call.effect or was_waiting:
            return
        origin, answers, attached = _origin_of(call.tool), list[str](), list[str]()
        for asked in self._asked.get(call.key, ()):
            if (closed := asked.closed) and closed.text is not None:
                if asked.opened.kind == "outcome":  # A person has typed its result.
                    origin = _person(closed.by, self._runs[call.run].user)
                answers += [closed.text] if asked.opened.kind == "question" else []
                attached += [file.name for file in closed.files]
        if call.key in self._asked and (authors := self._authors(call.key)):
            text = json.loads(text)["result"]  # The rest tells of the edit.
            for person in {*authors.values()} - {None}:
                typed = _spelt([value for (_, value), by in authors.items() if by == person])
                yield Source(person, typed, call.run, through=_as_shown(row.message, row.shown))
        if call.effect == "agent":
            answer = [Text(text), *_as_shown(row.message, row.shown)[1:]]
            yield from _through(list(self._read_by(call.key)), answer)
            return
        chosen = {} if (run := self._runs[call.run]).trusted_values else run.given_values
        users = _spelt([answers, chosen]) if answers or chosen else None
        place = self._overtaken(call, place) if call.parent else place
        source = Source(origin, Text(text), call.run, place, given=call.given, users=users)
        yield from self._parts(source, row, origin, attached)

    def _overtaken(self, read: _Call, place: Place) -> Place:
        """While a sub-agent waits, the root agent can take more turns, and write in them."""
        sooner = (at for at, started in self._starts if started < (read.ended_at or 0))
        return max([place, *(at for at in sooner if at[:2] > place[:2])])

    def _parts(
        self, source: Source, row: MessageRow, of_files: str, attached: Sequence[str] = ()
    ) -> Iterator[Source]:
        """A message's text and its files, as far as middleware let the model see them.

        Args:
            attached: The names of those that came with an answer, and not from the tool.
        """
        shown = row.shown
        yield replace(source, through=[Text(shown["text"])]) if shown else source
        content = row.message.get("content")
        for number, part in enumerate(content) if isinstance(content, list) else ():
            if (not shown or number in shown["parts"]) and (found := self._in_file(part)):
                name, text = found
                if name in attached:
                    yield Source("file", Text(text), source.run, file=name)
                else:
                    yield replace(source, origin=of_files, text=Text(text), file=name)

    def _in_file(self, part: dict[str, Any]) -> tuple[str, str] | None:
        """Its name, and the words that a model can read of it."""
        inline = from_part(part)
        if not (file := inline or referred_to(part)):
            return None
        text = "" if "image_url" in part or file.media_type.startswith("image/") else file.name
        if file.media_type == "application/pdf":
            left = self._deadline - time.monotonic()
            text += "\n" + pdf_text.of(file.id, lambda id: inline or self._find_file(id), left)
        elif inline and file.media_type.startswith("text/"):
            text += "\n" + inline.data.decode(errors="replace")
        return file.name, text


def _instruction(run: RunRow, place: Place, told: Mapping[str, str]) -> Source:
    shown = [Text(told["shown"])] if "shown" in told else []
    source = Source("instruction", Text(told["text"]), run.id, place, shown)
    if "own" in told:
        return replace(source, own=Text(told["own"]))
    return source if run.trusted_values else replace(source, users=_spelt(run.given_values))


def _through(sources: Sequence[Source], passed: Sequence[Text]) -> Iterator[Source]:
    return (replace(each, through=[*each.through, *passed]) for each in sources)


def _as_shown(message: Message, shown: Shown | None) -> list[Text]:
    return [Text(text_of(message)), *([Text(shown["text"])] if shown else [])]


def _given(source: Any, validated: Any = None) -> Text:
    """A call's arguments as they were sent, with their names, and as its tool got them."""
    sent = source if isinstance(source, str) else to_json(source)
    return Text(f"{Text(sent).plain}\n{_spelt(validated).raw}")


def _spelt(values: Any) -> Text:
    return Text("\n".join(str(leaf.value) for leaf in leaves(values)))


@lru_cache
def _origin_of(tool_in_json: str) -> str:
    return TOOL + str(json.loads(tool_in_json))


def _person(name: str | None, user: str | None) -> str:
    return "user" if name == user else "approver"
