"""The schema. A change here needs a migration in `migrations/versions/`."""

import json
import re
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import TypeAdapter
from sqlalchemy import (
    BigInteger,
    Boolean,
    Connection,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    Text,
    TypeDecorator,
    event,
    false,
    text,
)

from signoff.core.notes import Entry, Note, StoredNote, as_json
from signoff.core.state import Effect, Outstanding
from signoff.define.inputs import RunKind
from signoff.define.model import Message
from signoff.events import CallStatus, Event, RequestClosed, RequestOpened
from signoff.store.db.rows import Col, Row, column
from signoff.text import to_json

_parse = json.JSONDecoder().raw_decode  # On a short value, `loads` spends more on its checks.
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_NOTE: TypeAdapter[Note] = TypeAdapter(StoredNote, config={"defer_build": True})


class Written(str):
    """JSON that is stored as it is."""


class Json(TypeDecorator[Any]):
    """JSON in a text column. Free text goes in these too: PostgreSQL's own types refuse NULs."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return value if value is None or isinstance(value, Written) else to_json(value)

    def written(self, value: Any) -> Written | None:
        return None if value is None else Written(to_json(value))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else _parse(value)[0]


class EntryJson(TypeDecorator[Entry]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Entry | None, dialect: Dialect) -> str | None:
        return value if value is None or isinstance(value, Written) else self.written(value)

    def written(self, value: Entry) -> Written:
        is_note = isinstance(value, Note)
        return Written(to_json(as_json(value)) if is_note else value.model_dump_json())

    def process_result_value(self, value: str | None, dialect: Dialect) -> Entry | None:
        if value is None:
            return None
        fields = json.loads(value)  # pydantic's parser stops at a depth that its serialiser passes.
        return (_EVENT if "seq" in fields else _NOTE).validate_python(fields)


Serial = BigInteger().with_variant(Integer, "sqlite")

WriteStatus = Literal["waiting", "paused", "running", CallStatus]
RunState = Literal["running", "completed", "failed", "cancelled"]


class RunRow(Row, table="signoff_runs"):
    serial: Col[int] = column(Serial, primary_key=True, default=None)
    id: Col[str] = column(Text, unique=True)
    namespace: Col[str] = column(Text)  # The id of the Temporal namespace that runs it.
    agent: Col[str] = column(Text)
    # Only an `agent` run has a model's loop. The others are direct: their calls are given.
    kind: Col[RunKind] = column(Text, default="agent", server_default="agent")
    undo_by: Col[str | None] = column(Text, nullable=True, default=None)  # Who asked for an undo.
    tenant: Col[str] = column(Text, default="")  # In every table, "" is having no tenant.
    user: Col[str | None] = column(Text, nullable=True)
    session: Col[str | None] = column(Text, nullable=True)
    conversation: Col[str] = column(Text)  # Runs that share this share a transcript.
    continues: Col[str | None] = column(Text, nullable=True, unique=True)
    # For an MCP client's call, the task queue, which tells one wrapped server from another.
    mcp_queue: Col[str | None] = column(Text, nullable=True, default=None)
    title: Col[str] = column(Json, nullable=True)
    given_values: Col[dict[str, Any]] = column(Json, nullable=True)
    trusted_values: Col[bool] = column(Boolean, default=False, server_default=false())
    status: Col[RunState] = column(Text, default="running")
    pruned: Col[bool] = column(Boolean, default=False, server_default=false())
    erased: Col[bool] = column(Boolean, default=False, server_default=false())
    cancelling: Col[bool] = column(Boolean, default=False)
    started_at: Col[float] = column(Double)
    finished_at: Col[float | None] = column(Double, nullable=True, default=None)
    last_seq: Col[int] = column(Integer, default=0)
    acknowledged: Col[int] = column(Integer, default=0)
    watched_to: Col[int] = column(Integer, default=0, server_default="0")  # See deltas.py.
    iterations: Col[int] = column(Integer, default=0)
    tool_calls: Col[int] = column(Integer, default=0)
    # The number of its last `QueuedRow`. Most runs have none, and never look for one.
    last_queued: Col[int] = column(Integer, default=0, server_default="0")
    # Its iterations before the user's last message, from where `max_iterations` counts again.
    earlier_iterations: Col[int] = column(Integer, default=0, server_default="0")
    seconds_worked: Col[float] = column(Double, default=0)
    usage: Col[dict[str, Any]] = column(Json, nullable=True)
    # For each agent, the index in its list of the model that last worked.
    models: Col[dict[str, int]] = column(Json, nullable=True)
    # Tells whether a turn's instruction is the one that was stored last.
    instructed: Col[str | None] = column(Text, nullable=True, default=None)
    head: Col[str | None] = column(Text, nullable=True, default=None)  # The hash of its last link.
    # In every table, `salt` stays as long as the row's content. Then `digest` takes their place.
    salt: Col[str | None] = column(Text, nullable=True, default=None)
    digest: Col[str | None] = column(Text, nullable=True, default=None)

    @property
    def wrap(self) -> str | None:
        """The task queue of the wrapped server whose call it is."""
        return self.mcp_queue if is_wrap_queue(self.mcp_queue or "") else None


def is_wrap_queue(name: str) -> bool:
    return shared_queue(name) != name


def shared_queue(name: str) -> str:
    """The task queue that a wrap's own is named after."""
    return re.sub(r"-wrap-[0-9a-f]{24}$", "", name)


Index("signoff_runs_by_conversation", RunRow.conversation, RunRow.serial)
Index("signoff_runs_by_user", RunRow.user, RunRow.serial)
Index("signoff_runs_by_tenant", RunRow.tenant, RunRow.serial)
Index("signoff_runs_by_agent", RunRow.agent, RunRow.serial)
Index("signoff_runs_by_status", RunRow.status, RunRow.serial)
Index("signoff_runs_by_start", RunRow.started_at, RunRow.serial)
Index("signoff_runs_by_session", RunRow.session, RunRow.serial)
Index("signoff_runs_by_mcp_queue", RunRow.mcp_queue, RunRow.finished_at)


class TotalRow(Row, table="signoff_totals"):
    """Sums over the runs that have ended in one way."""

    tenant: Col[str] = column(Text, primary_key=True)
    agent: Col[str] = column(Text, primary_key=True)
    status: Col[RunState] = column(Text, primary_key=True)
    code: Col[str] = column(Text, primary_key=True)
    # Or runs that end at once would wait for each other's commits.
    shard: Col[int] = column(Integer, primary_key=True, autoincrement=False)
    runs: Col[int] = column(BigInteger)
    unpriced_runs: Col[int] = column(BigInteger)
    error_calls: Col[int] = column(BigInteger)
    unknown_calls: Col[int] = column(BigInteger)
    # Not integers, which a provider's wild count could overflow, and so keep runs from ending.
    prompt_tokens: Col[float] = column(Double)
    completion_tokens: Col[float] = column(Double)
    cached_tokens: Col[float] = column(Double)
    reasoning_tokens: Col[float] = column(Double)
    cost: Col[float] = column(Double)


class RunValueRow(Row, table="signoff_run_values"):
    """Finds runs by one of their `values`."""

    run: Col[str] = column(Text, primary_key=True)
    pair: Col[str] = column(Text, primary_key=True)  # A hash of the name and the value.


Index("signoff_run_values_by_pair", RunValueRow.pair, RunValueRow.run)


class AgentRow(Row, table="signoff_agents"):
    """One version of an agent, as its workers described it."""

    task_queue: Col[str] = column(Text, primary_key=True)
    name: Col[str] = column(Text, primary_key=True)
    version: Col[str] = column(Text, primary_key=True)  # A digest of `agent`.
    agent: Col[dict[str, Any]] = column(Json)
    started_at: Col[float] = column(Double)  # Of the last worker to start with it.


class WorkerRow(Row, table="signoff_workers"):
    """One worker process. Its times are by the database's clock."""

    queue: Col[str] = column(Text, primary_key=True)  # The task queue that only it polls.
    task_queue: Col[str] = column(Text)
    namespace: Col[str] = column(Text)
    identity: Col[str] = column(Text)  # As Temporal lists it among a queue's pollers.
    version: Col[str] = column(Text)  # signoff's.
    agents: Col[dict[str, str]] = column(Json)  # The version of each, by name.
    started_at: Col[float] = column(Double, default=0)
    seen_at: Col[float] = column(Double, default=0)
    clock: Col[float] = column(Double, default=0)  # What its own clock said at `seen_at`.
    stopped: Col[bool] = column(Boolean, default=False)
    # Of its encryption keys, of which the first encrypts.
    key_ids: Col[list[str] | None] = column(Json, nullable=True, default=None)


class JoinRow(Row, table="signoff_joins"):
    """An MCP call whose result no client has been given yet."""

    digest: Col[str] = column(Text, primary_key=True)  # Of who called what, with which arguments.
    run: Col[str] = column(Text, unique=True)
    task_queue: Col[str | None] = column(Text, nullable=True, default=None)


class SessionRow(Row, table="signoff_sessions"):
    tenant: Col[str] = column(Text, primary_key=True)
    id: Col[str] = column(Text, primary_key=True)
    user: Col[str | None] = column(Text, nullable=True)
    last_run: Col[str | None] = column(Text, nullable=True, default=None)


Index("signoff_sessions_by_last_run", SessionRow.last_run)
Index("signoff_sessions_by_user", SessionRow.tenant, SessionRow.user)


class LogRow(Row, table="signoff_log"):
    """An event, or a note that came after the event `seq`."""

    run: Col[str] = column(Text, primary_key=True)
    note: Col[str] = column(Text, primary_key=True, default="")  # A note's id, or "" for an event.
    seq: Col[int] = column(Integer, primary_key=True, autoincrement=False)
    type: Col[str] = column(Text)
    entry: Col[Entry] = column(EntryJson)
    earlier: Col[bytes | None] = column(LargeBinary, nullable=True, default=None)  # See deltas.py.
    # What takes the place of `entry` when the run is erased. A delta has none, and is not hashed.
    outline: Col[str | None] = column(Text, nullable=True, default=None)
    salt: Col[str | None] = column(Text, nullable=True, default=None)
    digest: Col[str | None] = column(Text, nullable=True, default=None)


class LinkRow(Row, table="signoff_links"):
    """`core/chain.py` explains these. They are never deleted."""

    serial: Col[int] = column(Serial, primary_key=True, default=None)
    chain: Col[str] = column(Text)  # For a run, its id.
    tenant: Col[str | None] = column(Text, nullable=True)  # Only in a chain's first link.
    link: Col[str] = column(Text)


Index("signoff_links_by_chain", LinkRow.chain, LinkRow.serial)


class TipRow(Row, table="signoff_tips"):
    """A link that the next one to be tied in will name."""

    tenant: Col[str] = column(Text, primary_key=True)
    hash: Col[str] = column(Text, primary_key=True)
    whose: Col[str | None] = column(Text, nullable=True)  # A run's id, or null for the rules.


class Shown(TypedDict):
    """What middleware left of a message: its words, and the numbers of its other parts."""

    text: str
    parts: list[int]


# In these tables `parent` is the key of the call behind a sub-agent, or "" for the root agent.
class MessageRow(Row, table="signoff_messages"):
    run: Col[str] = column(Text, primary_key=True)
    parent: Col[str] = column(Text, primary_key=True)
    turn: Col[int] = column(Integer, primary_key=True, autoincrement=False)  # 0 is the input.
    # The reply comes first, and then its calls' results.
    position: Col[int] = column(Integer, primary_key=True, autoincrement=False)
    message: Col[Message] = column(Json)
    # Set if the first request that it was due in did not have all of it.
    shown: Col[Shown | None] = column(Json, nullable=True, default=None)


class QueuedRow(Row, table="signoff_queued_messages"):
    """For the root agent's next turn: a user's message, or the result of a call that waited."""

    run: Col[str] = column(Text, primary_key=True)
    number: Col[int] = column(Integer, primary_key=True, autoincrement=False)
    id: Col[str] = column(Text)  # The call's key, or else what the sender named the message.
    from_user: Col[bool] = column(Boolean)
    state: Col[Literal["unchecked", "refused", "ready", "read", "answered"]] = column(Text)
    message: Col[Message] = column(Json)
    files: Col[list[dict[str, Any]]] = column(Json)


class FileRow(Row, table="signoff_files"):
    serial: Col[int] = column(Serial, primary_key=True, default=None)
    run: Col[str] = column(Text)
    id: Col[str] = column(Text)
    attached: Col[bool] = column(Boolean)  # By the user, and not returned by a tool.
    name: Col[str] = column(Json)
    media_type: Col[str] = column(Json)
    data: Col[bytes] = column(LargeBinary)


Index("signoff_files_by_run", FileRow.run, FileRow.id, unique=True)


class TurnRow(Row, table="signoff_turns"):
    run: Col[str] = column(Text, primary_key=True)
    parent: Col[str] = column(Text, primary_key=True)
    turn: Col[int] = column(Integer, primary_key=True, autoincrement=False)
    epoch: Col[int] = column(Integer)  # Only the attempt that holds it may write.
    draft_after: Col[int] = column(Integer)  # This turn's deltas come after this seq.
    attempts: Col[list[dict[str, Any]]] = column(Json, nullable=True)
    replied: Col[dict[str, Any] | None] = column(Json, nullable=True, default=None)
    output: Col[Any] = column(Json, nullable=True, default=None)
    # Its `text`, if that is new. `own` is the same without the values that a customer chose.
    instruction: Col[dict[str, str] | None] = column(Json, nullable=True, default=None)


class Cleared(TypedDict):
    """How a call was first cleared, and the facts that its row does not keep otherwise."""

    at: float
    fate: Literal["allow", "ask", "block"]
    writes: bool
    wants: NotRequired[Literal["waivable", "firm"]]  # The tool's own approval.
    doubted: NotRequired[bool]  # By the gate.
    watched: NotRequired[bool]  # It has a value that is new to a `first_time` rule.
    undoes_with: NotRequired[str]
    groups: NotRequired[list[str]]  # Its user's, if a rule read them.
    arguments: NotRequired[dict[str, Any]]  # Unless it started there and then.


class CallRow(Row, table="signoff_calls"):
    """`StoredCall.state` reads from this, and from the call's requests, where the call stands."""

    key: Col[str] = column(Text, primary_key=True)
    run: Col[str] = column(Text)
    parent: Col[str] = column(Text)
    turn: Col[int] = column(Integer)  # 0 for a direct call, which no model made.
    position: Col[int] = column(Integer)
    path: Col[list[str]] = column(Json, nullable=True)
    provider_id: Col[str | None] = column(Json, nullable=True, default=None)
    tool: Col[str] = column(Json, nullable=True)
    offered: Col[bool] = column(Boolean, default=True)
    # For a reversal, the key of the call that it reverses.
    undoes: Col[str | None] = column(Text, nullable=True, default=None)
    # The arguments as the model, or an editing approver, wrote them.
    source: Col[str] = column(Json, nullable=True)
    # As validated for the first start. Every retry gets the same. Until then, only in memory.
    arguments: Col[dict[str, Any] | None] = column(Json, nullable=True, default=None)
    effect: Col[Effect | None] = column(Text, nullable=True, default=None)  # Set by its starts.
    once: Col[str | None] = column(Json, nullable=True, default=None)  # The name that it took.
    tries: Col[int] = column(Integer, default=0)
    # When Temporal handed out the attempt that last started it.
    handed_out_at: Col[float | None] = column(Double, nullable=True, default=None)
    # Its latest start has not been seen to end, and nobody has been asked about it.
    under_way: Col[bool] = column(Boolean, default=False, server_default=false())
    # Why an earlier start has no result.
    doubt: Col[str | None] = column(Json, nullable=True, default=None)
    # The doubt that its latest start began with, which that start's failure cannot clear.
    earlier_doubt: Col[str | None] = column(Json, nullable=True, default=None)
    outstanding: Col[Outstanding | None] = column(Text, nullable=True, default=None)
    # While it waits for its result from outside: until when, by Temporal's clock.
    parked_until: Col[float | None] = column(Double, nullable=True, default=None)
    version: Col[int] = column(Integer, default=0)
    status: Col[CallStatus | None] = column(Text, nullable=True, default=None)
    # The version at which the start that gave the result began.
    returned_by: Col[int | None] = column(Integer, nullable=True, default=None)
    preview: Col[str | None] = column(Json, nullable=True, default=None)
    # Whether its result ends the loop. Set by its start, for a result that no worker stores.
    final: Col[bool] = column(Boolean, default=False)
    # A sub-agent that was taken back goes on to its end, but none of its calls starts.
    withdrawn: Col[bool] = column(Boolean, default=False, server_default=false())
    output: Col[Any] = column(Json, nullable=True, default=None)  # The result, as a JSON value.
    # The result as a model would read it. Only for a direct call: others' is in the transcript.
    text: Col[str | None] = column(Json, nullable=True, default=None)
    cleared: Col[Cleared | None] = column(Json, nullable=True, default=None)
    # The `Ruling`s that decided its first start, or blocked it.
    rulings: Col[list[dict[str, Any]] | None] = column(Json, nullable=True, default=None)
    started_at: Col[float | None] = column(Double, nullable=True, default=None)  # The first time.
    ended_at: Col[float | None] = column(Double, nullable=True, default=None)
    # It started and cannot have acted, so it has given back its name and its shares.
    declined: Col[bool] = column(Boolean, default=False, server_default=false())
    held: Col[bool] = column(Boolean, default=False, server_default=false())  # By a pause.
    # Its tool writes. Of a direct call, that is not known until the gate has found the tool.
    writes: Col[bool] = column(Boolean, default=False, server_default=false())


Index("signoff_calls_by_run", CallRow.run, CallRow.status)
Index("signoff_calls_by_original", CallRow.undoes)
Index("signoff_calls_by_tool", CallRow.tool, CallRow.ended_at)


class ClaimRow(Row, table="signoff_claims"):
    """A `once=` name and the call that holds it. It outlives its run's content."""

    digest: Col[str] = column(Text, primary_key=True)  # A keyed hash of the tenant and the name.
    # The same of its `names.loose_forms`, unless it is a reversal's or 0.2.0 had dropped its text.
    loose: Col[str | None] = column(Text, nullable=True, default=None)
    joined: Col[str | None] = column(Text, nullable=True, default=None)
    # Among near names, a later one has a higher place.
    place: Col[int] = column(Integer, default=0, server_default="0")
    holder: Col[str] = column(Text)
    # Not `run`: erasing a run deletes from every table that has a column of that name.
    holder_run: Col[str] = column(Text)
    ended: Col[CallStatus | None] = column(Text, nullable=True, default=None)
    # The queue of the worker that runs the holder's body, and the holder's version at that start.
    worker: Col[str | None] = column(Text, nullable=True, default=None)
    start: Col[int | None] = column(Integer, nullable=True, default=None)


Index("signoff_claims_by_holder", ClaimRow.holder)
Index("signoff_claims_by_loose", ClaimRow.loose)
Index("signoff_claims_by_joined", ClaimRow.joined)


class LockRow(Row, table="signoff_locks"):
    """The last call to take its turn at a tool with `fresh=True`."""

    tenant: Col[str] = column(Text, primary_key=True)
    tool: Col[str] = column(Text, primary_key=True)
    holder: Col[str] = column(Text)
    # The queue of the worker on which the holder is in the gate. Its run may have ended since.
    worker: Col[str | None] = column(Text, nullable=True, default=None)


class RulesRow(Row, table="signoff_rules"):
    tenant: Col[str] = column(Text, primary_key=True)
    version: Col[int] = column(Integer, primary_key=True, autoincrement=False)
    at: Col[float] = column(Double)
    by: Col[str] = column(Text)
    text: Col[str] = column(Json)
    digest: Col[str] = column(Text)  # Of `text`, by which a worker finds it parsed.


class ShareRow(Row, table="signoff_shares"):
    """`rules/shares.py` explains these and the totals. Amounts are decimals, in text."""

    holder_run: Col[str] = column(Text, primary_key=True)
    call: Col[str] = column(Text, primary_key=True)
    counter: Col[str] = column(Text, primary_key=True)
    bucket: Col[str] = column(Text, primary_key=True)
    at: Col[float] = column(Double)
    amount: Col[str | None] = column(Text, nullable=True)
    label: Col[Any] = column(Json, nullable=True)


# Here and in the totals, only one index begins with `counter`. PostgreSQL takes a new counter to
# have one row, and given a choice, it would read all of them through the wrong index.
Index("signoff_shares_by_time", ShareRow.counter, ShareRow.bucket, ShareRow.at)


class LimitTotalRow(Row, table="signoff_limit_totals"):
    counter: Col[str] = column(Text, primary_key=True)
    bucket: Col[str] = column(Text, primary_key=True)
    joined: Col[str] = column(Text)
    since: Col[float] = column(Double, default=0)
    latest: Col[float] = column(Double, default=0)  # When its last share was taken.
    used: Col[str] = column(Text, default="0")


Index("signoff_limit_totals_by_form", LimitTotalRow.joined)


class StandingRow(Row, table="signoff_standing"):
    """A standing approval. From `run` to `source`, it is the call that it was given on."""

    id: Col[str] = column(Text, primary_key=True)
    run: Col[str] = column(Text)
    request: Col[str] = column(Text)
    tenant: Col[str] = column(Text)
    user: Col[str | None] = column(Text, nullable=True)
    path: Col[list[str]] = column(Json)
    wrap: Col[str | None] = column(Text, nullable=True)
    tool: Col[str] = column(Text)
    arguments: Col[dict[str, Any]] = column(Json)
    source: Col[str] = column(Json)
    terms: Col[dict[str, Any]] = column(Json)
    until: Col[float] = column(Double)
    used: Col[int] = column(Integer, default=0)
    rules_version: Col[int | None] = column(Integer, nullable=True)
    by: Col[str] = column(Text)
    comment: Col[str | None] = column(Json, nullable=True)
    at: Col[float] = column(Double)
    revoked_at: Col[float | None] = column(Double, nullable=True, default=None)


Index("signoff_standing_by_tool", StandingRow.tenant, StandingRow.tool, StandingRow.until)
Index("signoff_standing_by_run", StandingRow.run)


class PauseRow(Row, table="signoff_pauses"):
    """In its scope, null is all. As ever, the tenant "" is having none."""

    serial: Col[int] = column(Serial, primary_key=True, default=None)
    tenant: Col[str | None] = column(Text, nullable=True)
    agent: Col[str | None] = column(Text, nullable=True)
    tool: Col[str | None] = column(Text, nullable=True)
    by: Col[str] = column(Text)
    comment: Col[str | None] = column(Json, nullable=True, default=None)
    at: Col[float] = column(Double, default=0)
    lifted_at: Col[float | None] = column(Double, nullable=True, default=None)
    lifted_by: Col[str | None] = column(Text, nullable=True, default=None)
    lifted_comment: Col[str | None] = column(Json, nullable=True, default=None)


Index("signoff_pauses_live", PauseRow.lifted_at)


class RequestRow(Row, table="signoff_requests"):
    serial: Col[int] = column(Serial, primary_key=True, default=None)
    id: Col[str] = column(Text, unique=True)
    run: Col[str] = column(Text)
    tenant: Col[str] = column(Text)
    call: Col[str] = column(Text)
    tries: Col[int] = column(Integer)  # The call's count when this was opened.
    is_open: Col[bool] = column(Boolean, default=True)
    # Its event, kept up to date: today's policy, signers and timers. The log has it as it opened.
    opened: Col[RequestOpened] = column(EntryJson)
    # Whether a function gave its policy, which is then read again.
    reread: Col[bool] = column(Boolean, nullable=True)
    # The `seq` of the event that each signature made, and of the last nudge of each type.
    progress: Col[dict[str, int] | None] = column(Json, nullable=True, default=None)
    closed: Col[RequestClosed | None] = column(EntryJson, nullable=True, default=None)
    # The id of the signal that closed it.
    signal: Col[str | None] = column(Text, nullable=True, default=None)
    # The keys of the calls whose names were nearly its call's. They are not for its user.
    rivals: Col[list[str] | None] = column(Json, nullable=True, default=None)
    # The run's when it closed, which tells a message that came after a denial from one before it.
    last_queued: Col[int] = column(Integer, default=0, server_default="0")
    announced: Col[bool] = column(Boolean)  # Whether webhook, Slack or email hear of it.
    # The rest repeats `opened`, for SQL to search, sort and count by. See `inboxes.inbox_columns`.
    kind: Col[str | None] = column(Text, nullable=True, default=None)
    tool: Col[str | None] = column(Text, nullable=True, default=None)
    opened_at: Col[float | None] = column(Double, nullable=True, default=None)
    expires_at: Col[float | None] = column(Double, nullable=True, default=None)
    words: Col[str | None] = column(Text, nullable=True, default=None)
    barred: Col[str | None] = column(Text, nullable=True, default=None)


Index("signoff_requests_open", RequestRow.is_open, RequestRow.serial)
Index("signoff_requests_by_run", RequestRow.run)
Index("signoff_requests_by_call", RequestRow.call)
Index("signoff_requests_by_tenant", RequestRow.tenant, RequestRow.is_open, RequestRow.serial)


class ReceiptRow(Row, table="signoff_receipts"):
    """`calls/signatures.py` explains these."""

    serial: Col[int] = column(Serial, primary_key=True, default=None)
    run: Col[str] = column(Text)
    request: Col[str] = column(Text)
    signal: Col[str] = column(Text)
    by: Col[str] = column(Text)
    verb: Col[Literal["approve", "deny", "answer"]] = column(Text)
    edits: Col[bool] = column(Boolean)
    at: Col[float] = column(Double)


Index("signoff_receipts_by_request", ReceiptRow.request)
Index("signoff_receipts_by_run", ReceiptRow.run)


class DecisionRow(Row, table="signoff_decisions"):
    """The index of the log's signatures, denials, answers and expiries. It outlives the log."""

    serial: Col[int] = column(Serial, primary_key=True, default=None)
    at: Col[float] = column(Double)
    tenant: Col[str] = column(Text)
    by: Col[str | None] = column(Text, nullable=True)
    decision: Col[str] = column(Text)
    request: Col[str] = column(Text)
    kind: Col[str] = column(Text)
    run: Col[str] = column(Text)
    user: Col[str | None] = column(Text, nullable=True)
    tool: Col[str] = column(Text)
    arguments: Col[dict[str, Any] | None] = column(Json, nullable=True)
    comment: Col[str | None] = column(Json, nullable=True)
    text: Col[str | None] = column(Json, nullable=True)
    # Seconds since its request opened, or the first one, if edits have replaced that.
    waited: Col[float | None] = column(Double, nullable=True, default=None)
    # That request's arguments, if they have been edited.
    proposed: Col[dict[str, Any] | None] = column(Json, nullable=True, default=None)
    salt: Col[str | None] = column(Text, nullable=True, default=None)
    digest: Col[str | None] = column(Text, nullable=True, default=None)


Index("signoff_decisions_by_time", DecisionRow.at, DecisionRow.serial)
Index("signoff_decisions_by_tenant", DecisionRow.tenant, DecisionRow.at, DecisionRow.serial)
Index("signoff_decisions_by_person", DecisionRow.by, DecisionRow.at, DecisionRow.serial)
Index("signoff_decisions_by_user", DecisionRow.user, DecisionRow.at, DecisionRow.serial)
Index("signoff_decisions_by_tool", DecisionRow.tool, DecisionRow.at, DecisionRow.serial)
Index("signoff_decisions_by_verdict", DecisionRow.decision, DecisionRow.at, DecisionRow.serial)
Index("signoff_decisions_by_run", DecisionRow.run)
Index("signoff_decisions_counted", DecisionRow.tenant, DecisionRow.decision)


class WriteRow(Row, table="signoff_writes"):
    """The index of the events that give a write a new status. It outlives the log.

    A call's last row has its status. Each of its other values is in the last row that has one.
    """

    run: Col[str] = column(Text, primary_key=True)
    key: Col[str] = column(Text, primary_key=True)
    # Twice the event's. A start that is no event has the odd number after the run's last.
    seq: Col[int] = column(Integer, primary_key=True, autoincrement=False)
    at: Col[float] = column(Double)
    tenant: Col[str] = column(Text)
    agent: Col[str] = column(Text)  # Its path, with a slash before each sub-agent.
    tool: Col[str] = column(Text)
    status: Col[WriteStatus] = column(Text)
    # Null stands for the run's user, whose name an erasure must be able to take away.
    signers: Col[list[str | None] | None] = column(Json, nullable=True, default=None)
    reasons: Col[list[str] | None] = column(Json, nullable=True, default=None)
    rules_version: Col[int | None] = column(Integer, nullable=True, default=None)
    # Erasing and pruning remove them.
    arguments: Col[dict[str, Any] | None] = column(Json, nullable=True, default=None)
    salt: Col[str | None] = column(Text, nullable=True, default=None)
    digest: Col[str | None] = column(Text, nullable=True, default=None)


Index("signoff_writes_by_time", WriteRow.at)
Index("signoff_writes_by_tenant", WriteRow.tenant, WriteRow.at)
Index("signoff_writes_by_tool", WriteRow.tool, WriteRow.at)
Index("signoff_writes_by_agent", WriteRow.agent)
Index("signoff_writes_by_status", WriteRow.status, WriteRow.key)
# As text, since a query with a parameter in its place may not be seen to fit the index.
UNSIGNED = text("status = 'running' AND signers IS NULL")
_OF_UNSIGNED = Index("signoff_writes_unsigned", WriteRow.status, WriteRow.key)


@event.listens_for(WriteRow.table, "before_create")
def _make_partial(_: object, connection: Connection, **__: object) -> None:
    """With `postgresql_where=`, every command would load that dialect."""
    _OF_UNSIGNED.dialect_options[connection.dialect.name]["where"] = UNSIGNED


class InboxRow(Row, table="signoff_inboxes"):
    """`people/inboxes.py` explains these."""

    request: Col[int] = column(BigInteger, primary_key=True, autoincrement=False)  # Its serial.
    reader: Col[str] = column(Text, primary_key=True)
    tenant: Col[str] = column(Text)


Index("signoff_inboxes_by_reader", InboxRow.reader, InboxRow.tenant)


class SlackMessageRow(Row, table="signoff_slack_messages"):
    """The message that shows a request to one person, which is updated as the request changes."""

    run: Col[str] = column(Text, primary_key=True)
    request: Col[str] = column(Text, primary_key=True)
    member: Col[str] = column(Text, primary_key=True)  # Their Slack id.
    channel: Col[str] = column(Text)
    ts: Col[str] = column(Text)  # Slack's id for a message.


class MemoRow(Row, table="signoff_memos"):
    conversation: Col[str] = column(Text, primary_key=True)
    name: Col[str] = column(Text, primary_key=True)
    run: Col[str] = column(Text)
    value: Col[Any] = column(Json, nullable=True)


Index("signoff_memos_by_run", MemoRow.run)


class CrashRow(Row, table="signoff_crashes"):
    run: Col[str] = column(Text, primary_key=True)
    place: Col[str] = column(Text, primary_key=True)  # A step, and a rule or a hook in it.
    count: Col[int] = column(Integer, default=0)


class IdentityRow(Row, table="signoff_identity"):
    only: Col[int] = column(Integer, primary_key=True, autoincrement=False)  # There is one row.
    id: Col[str] = column(Text)
    secret: Col[str] = column(Text, nullable=True)  # The key of `identity.keyed`.


class PersonRow(Row, table="signoff_people"):
    tenant: Col[str] = column(Text, primary_key=True)
    name: Col[str] = column(Text, primary_key=True)
    email: Col[str | None] = column(Text, nullable=True, default=None)
    slack: Col[str | None] = column(Text, nullable=True, default=None)
    approver: Col[bool] = column(Boolean, default=False, server_default=false())


class MemberRow(Row, table="signoff_members"):
    tenant: Col[str] = column(Text, primary_key=True)
    name: Col[str] = column(Text, primary_key=True)
    group: Col[str] = column(Text, primary_key=True)


Index("signoff_members_by_group", MemberRow.tenant, MemberRow.group)


class GroupTimeRow(Row, table="signoff_group_times"):
    """A JWT that was issued by then no longer says what this person's groups are."""

    person: Col[str] = column(Text, primary_key=True)  # Keyed, since it outlives an erasure.
    at: Col[float] = column(Double)


class TokenRow(Row, table="signoff_tokens"):
    hash: Col[str] = column(Text, primary_key=True)
    tenant: Col[str] = column(Text)
    name: Col[str] = column(Text)
    approver: Col[bool] = column(Boolean)
    auditor: Col[bool] = column(Boolean)
    service: Col[bool] = column(Boolean)
    admin: Col[bool] = column(Boolean, default=False, server_default=false())
    created_at: Col[float] = column(Double)
    expires_at: Col[float | None] = column(Double, nullable=True, default=None)
    revoked_at: Col[float | None] = column(Double, nullable=True, default=None)
