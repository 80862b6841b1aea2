"""The schema. A change here needs a migration, and a new `REVISION` in `upgrade.py`."""

import json
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

from signoff.events import Event
from signoff.text import to_json

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)


class Json(TypeDecorator[Any]):
    """JSON in a text column. Free text goes in these too: PostgreSQL's own types refuse NULs."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else to_json(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


class EventJson(TypeDecorator[Event]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Event | None, dialect: Dialect) -> str | None:
        return None if value is None else value.model_dump_json()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Event | None:
        # pydantic's own parser stops at a depth that its serialiser can pass.
        return None if value is None else _EVENT.validate_python(json.loads(value))


Serial = BigInteger().with_variant(Integer, "sqlite")
metadata = MetaData()

runs = Table(
    "signoff_runs",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("namespace", Text, nullable=False),  # The id of the Temporal namespace that runs it.
    Column("agent", Text, nullable=False),
    Column("user", Text),
    Column("session", Text),
    Column("conversation", Text, nullable=False),  # Runs that share this share a transcript.
    Column("continues", Text, unique=True),
    Column("title", Json),
    Column("given_values", Json),
    Column("status", Text, nullable=False),  # "running", or else how it ended.
    Column("cancelling", Boolean, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("last_seq", Integer, nullable=False),
    Column("acknowledged", Integer, nullable=False),
    Column("iterations", Integer, nullable=False),
    Column("tool_calls", Integer, nullable=False),
    Column("seconds_worked", Double, nullable=False),
    Column("usage", Json),
    Column("models", Json),  # For each agent, the place in its list of the model that last worked.
    Index("signoff_runs_by_conversation", "conversation", "serial"),
    Index("signoff_runs_by_user", "user", "serial"),
)

sessions = Table(
    "signoff_sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("user", Text),
    Column("last_run", Text),
)

events = Table(
    "signoff_events",
    metadata,
    Column("run", Text, primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("type", Text, nullable=False),
    Column("event", EventJson, nullable=False),
)

# In these tables `parent` is the key of the call behind a sub-agent, or "" for the root agent.
messages = Table(
    "signoff_messages",
    metadata,
    Column("run", Text, primary_key=True),
    Column("parent", Text, primary_key=True),
    Column("turn", Integer, primary_key=True, autoincrement=False),  # 0 is the input.
    Column("position", Integer, primary_key=True, autoincrement=False),  # The reply, then results.
    Column("message", Json, nullable=False),
)

turns = Table(
    "signoff_turns",
    metadata,
    Column("run", Text, primary_key=True),
    Column("parent", Text, primary_key=True),
    Column("turn", Integer, primary_key=True, autoincrement=False),
    Column("epoch", Integer, nullable=False),  # Only the attempt that holds it may write.
    Column("draft_after", Integer, nullable=False),  # This turn's deltas come after this seq.
    Column("attempts", Json),
    Column("replied", Json),
    Column("output", Json),
)

calls = Table(
    "signoff_calls",
    metadata,
    Column("key", Text, primary_key=True),
    Column("run", Text, nullable=False),
    Column("parent", Text, nullable=False),
    Column("turn", Integer, nullable=False),
    Column("position", Integer, nullable=False),
    Column("path", Json),
    Column("provider_id", Json),
    Column("tool", Json),
    Column("offered", Boolean, nullable=False),
    Column("source", Json),  # The arguments as the model, or an editing approver, wrote them.
    Column("arguments", Json),  # As validated for the first start. Every retry gets the same.
    Column("effect", Text),  # Set by the first start: read, idempotent, once or agent.
    Column("tries", Integer, nullable=False),
    Column("handed_out_at", Double),  # When Temporal handed out the attempt that last started it.
    Column("doubt", Json),  # Why an earlier start has no result.
    Column("version", Integer, nullable=False),
    Column("status", Text),
    Column("returned_by", Integer),  # The version at which the start that gave the result began.
    Column("preview", Json),
    Column("final", Boolean, nullable=False),
    Column("output", Json),
    Index("signoff_calls_by_run", "run", "status"),
)

requests = Table(
    "signoff_requests",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("run", Text, nullable=False),
    Column("call", Text, nullable=False),
    Column("tries", Integer, nullable=False),  # The call's count when this was opened.
    Column("is_open", Boolean, nullable=False),
    Column("opened", EventJson, nullable=False),
    Column("closed", EventJson),
    Column("signal", Text),  # The id of the signal that closed it.
    Column("announced", Boolean, nullable=False),  # Whether it has a webhook.
    Index("signoff_requests_open", "is_open", "serial"),
    Index("signoff_requests_by_run", "run"),
    Index("signoff_requests_by_call", "call"),
)

# The audit beyond events: refused signals, repeats, late results, an erased run's outline.
notes = Table(
    "signoff_notes",
    metadata,
    Column("run", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("note", Json, nullable=False),
)

memos = Table(
    "signoff_memos",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("run", Text, nullable=False),
    Column("value", Json),
)

tokens = Table(
    "signoff_tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("approver", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)
