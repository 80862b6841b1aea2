"""What Temporal's Web UI shows of a run: its details, its state and its search attributes."""

import json
import re
import shlex
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from signoff.payloads import (
    NAME_PLACEHOLDER,
    AwaitingResult,
    Begun,
    Call,
    CallEnd,
    Nudge,
    Paused,
    RunEnd,
    Signal,
    Verdict,
)
from signoff.temporal.constants import AGENT_ATTRIBUTE, WAITING_ATTRIBUTE
from signoff.temporal.labels import DETAILS_BYTES, fit, size
from signoff.text import code_span

_AGENT = SearchAttributeKey.for_keyword(AGENT_ATTRIBUTE)
_WAITING = SearchAttributeKey.for_bool(WAITING_ATTRIBUTE)

_MOST_DESCRIBED = 10
_AWAITED = {
    "approval": "only asked: waits for approval",
    "question": "asked a question: waits for an answer",
    "outcome": "may have run: waits for a ruling on its outcome",
}
_ENDS = {
    "ok": "ran",
    "error": "failed",
    "blocked": "was blocked",
    "denied": "was not approved",
    "withdrawn": "was withdrawn",
    "unknown": "may have run",
}
_AFTER = {
    ("approval", "approved"): "approved: check again, and run",
    ("approval", "denied"): "denied: end without running",
    ("approval", "expired"): "expired: end without running",
    ("approval", "edited"): "edited: ask again",
    ("question", "answered"): "answered: run with the answer",
    ("outcome", "approved"): "in doubt: check, and run again",
    ("outcome", "denied"): "in doubt: leave it unknown",
    ("outcome", "answered"): "in doubt: take a person's result",
}
_TIMERS = {"request_reminded": "a reminder", "request_escalated": "its escalation"}
_HOW_TO_DECIDE = {
    "approval": "Send `approve` or `deny`",
    "question": "Send `answer`",
    "outcome": "Send `approve` (run it again), `deny` (leave it unknown) or `answer` (its result)",
}


class Display:
    def __init__(self) -> None:
        self._agent = ""
        self._searchable = False
        self._open: dict[str, tuple[Call, Paused]] = {}
        self._waiting = False
        self._parked: dict[str, Call] = {}
        self._paused: dict[str, Call] = {}
        self._verdicts = deque[str](maxlen=3)
        self._ruled = deque[str](maxlen=_MOST_DESCRIBED)
        self._decided: dict[str, str] = {}
        self._ends: dict[str, Counter[str]] = {}  # By agent, since its last turn.
        self._ended: RunEnd | None = None

    def begin(self, begun: Begun) -> None:
        self._agent = begun.turn.path[0]
        # On a server without these attributes, an upsert would fail every workflow task.
        self._searchable = begun.searchable
        if begun.turn.begins:  # Its client has set them, if it could.
            self._searchable = bool(workflow.info().typed_search_attributes.get(_AGENT))
        elif self._searchable:
            workflow.upsert_search_attributes(
                [_AGENT.value_set(self._agent), _WAITING.value_set(False)]
            )
        self._describe()

    @contextmanager
    def waiting_for(self, call: Call, paused: Paused) -> Iterator[None]:
        self._open[paused.request] = call, paused
        self._show()
        yield
        self._open.pop(paused.request, None)
        self._show()

    def awaiting_result(self, call: Call) -> AbstractContextManager[None]:
        return self._listed(self._parked, call)

    def paused(self, call: Call) -> AbstractContextManager[None]:
        return self._listed(self._paused, call)

    def gate_label(self, call: Call, after: object) -> str:
        """Temporal takes a label before the step runs. So the next labels say how it went."""
        match after:
            case None:
                return f"{plain(call.tool)}: check, then run or ask"
            case Paused(request, kind) if words := _AFTER.get(
                (kind, self._decided.pop(request, ""))
            ):
                return f"{plain(call.tool)}, {words}"
            case AwaitingResult():
                return f"{plain(call.tool)}, started: look for its result"
        return f"{plain(call.tool)}, after its wait: check again"

    def after_calls(self, parent: str) -> str:
        """For the label of an agent's next step: what became of its calls."""
        ends = self._ends.pop(parent, Counter()).items()
        listed = ", ".join(
            words + (f" ({count} calls)" if count > 1 else "") for words, count in ends
        )
        return listed and f", after {listed}"

    def settled(self, call: Call, ended: CallEnd) -> None:
        ends = self._ends.setdefault(_parent_of(call), Counter())
        ends[f"{plain(call.tool)} {_ENDS.get(ended.status, ended.status)}"] += 1
        if ended.reasons:
            which = f"{code_span(call.tool)} ({code_span(call.key, 300)})"
            self._ruled.append(
                f"- {which} ended {ended.status}, under {code_span(ended.reasons, 400)}"
            )
            self._describe()

    def end(self, ended: RunEnd) -> None:
        self._ended = ended
        self._open.clear()
        self._show()

    def closed(self, verdict: Verdict) -> None:
        """Only for a label. The store has the decision that counts."""
        if verdict.settled:
            self._decided.setdefault(verdict.settled, verdict.verdict.partition(" ")[0])

    def judged(self, signal: Signal, verdict: Verdict) -> None:
        self.closed(verdict)
        said = code_span(verdict.verdict, 300)
        self._verdicts.append(f"- Signal {signal.number}, {plain(signal.name)}: {said}")
        self._describe()

    def timer_label(self, call: Call, paused: Paused, nudge: Nudge | None) -> str:
        end = _TIMERS[nudge.type] if nudge else paused.expires_at and "its expiry"
        label = f"{plain(call.tool)} {_AWAITED[paused.kind]}"
        return f"{label}, until {end}" if end else label

    def state(self) -> dict[str, Any]:
        status = self._ended.status if self._ended else "waiting" if self._open else "running"
        requests = [
            {"request": id, "kind": paused.kind, "tool": call.tool, "summary": paused.summary}
            for id, (call, paused) in self._open.items()
        ]
        state = {"agent": self._agent, "status": status, "requests": requests}
        lists = {} if self._ended else {"awaiting_results": self._parked, "paused": self._paused}
        return state | {name: [*map(vars, each.values())] for name, each in lists.items() if each}

    @contextmanager
    def _listed(self, among: dict[str, Call], call: Call) -> Iterator[None]:
        among[call.key] = call
        self._describe()
        yield
        del among[call.key]
        self._describe()

    def _show(self) -> None:
        if self._searchable and bool(self._open) != self._waiting:
            workflow.upsert_search_attributes([_WAITING.value_set(bool(self._open))])
        self._waiting = bool(self._open)
        self._describe()

    def _describe(self) -> None:
        latest = (
            ["**Latest calls that rules decided**", "\n".join(_last(self._ruled))]
            if self._ruled
            else []
        )
        latest += ["**Latest signals**", "\n".join(_last(self._verdicts))] if self._verdicts else []
        if self._ended:
            why = f": {code_span(self._ended.message, 300)}" if self._ended.code else "."
            details = f"**{self._ended.status.capitalize()}**{why}"
        else:
            asked = (_request(call, paused) for call, paused in self._open.values())
            waits = chain(
                asked, map(_awaited, self._parked.values()), map(_paused, self._paused.values())
            )
            room = DETAILS_BYTES - sum(map(size, latest))
            shown = _whole(islice(waits, _MOST_DESCRIBED), room)
            details = "\n\n".join(shown)
            if more := len(self._open) + len(self._parked) + len(self._paused) - len(shown):
                details += f"\n\n**And {more} more.** The query `state` lists them all."
        parts = [details or f"Agent {code_span(self._agent)} is working.", *latest]
        workflow.set_current_details("\n\n".join(parts))


def plain(name: str) -> str:
    """For labels, which the timeline shows as typed and other pages render as Markdown."""
    return fit(name if re.fullmatch(r"[\w/:-]{1,100}", name) else code_span(name), 120)


def _parent_of(call: Call) -> str:
    run, _, place = call.key.rpartition(":")
    above = place.rpartition("-")[0]
    return above and f"{run}:{above}"


def _whole(parts: Iterable[str], room: int) -> list[str]:
    """The first that fit. None is cut, since it may end in a command."""
    return [part for part in parts if (room := room - size(part)) >= 0]


def _last(lines: deque[str]) -> list[str]:
    return _whole((fit(line, 1500) for line in reversed(lines)), 2500)[::-1]


def _awaited(call: Call) -> str:
    key = shlex.quote(" ".join(call.key.splitlines()))
    return (
        f"**Waiting for the result** of {code_span(call.tool)}, from the system that has its job. "
        f"To give it by hand:\n\n    signoff complete {key} TEXT"
    )


def _paused(call: Call) -> str:
    return (
        f"**Paused.** {code_span(call.tool)} starts once the pause is lifted, and keeps its "
        "approvals. `signoff runs` says who paused it, and how to resume."
    )


def _request(call: Call, paused: Paused) -> str:
    body = {"request": paused.request, "by": NAME_PLACEHOLDER}
    verb, body = ("answer", body | {"text": ""}) if paused.kind == "question" else ("approve", body)
    run = shlex.quote(" ".join(workflow.info().workflow_id.splitlines()))
    given = shlex.quote(json.dumps(body, ensure_ascii=False))
    facts = [f"- Waits for: {code_span(paused.open_to, 400)}"] if paused.open_to else []
    if paused.reasons:
        facts.append(f"- Asked because of: {code_span(paused.reasons, 400)}")
    if paused.expires_at:
        facts.append(f"- Expires: {datetime.fromtimestamp(paused.expires_at, UTC):%F %T} UTC")
    # In a code block, and not a span, which would change an argument's spaces and backticks.
    arguments = "\n    ".join(paused.arguments.splitlines()) if paused.kind != "question" else ""
    parts = [
        f"**Waiting for a person** ({paused.kind}): {fit(code_span(paused.summary, 300), 2000)}",
        arguments and f"It calls {code_span(call.tool)} with:\n\n    {fit(arguments, 7000)}",
        "\n".join(fit(each, 1500) for each in facts),
        f"{_HOW_TO_DECIDE[paused.kind]} for request {code_span(paused.request, 300)}, with your "
        "own name. `signoff pending` shows the request in full.",
        f"    temporal workflow signal -w {run} --name {verb} \\\n      --input {given}",
    ]
    return "\n\n".join(filter(None, parts))
