"""Who is looking, and what that lets them see and do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from signoff.core import policy
from signoff.define.person import Person
from signoff.events import RunError, SentDecision
from signoff.store import Db
from signoff.store.db.tables import RequestRow
from signoff.store.people import access
from signoff.store.record import holders, receipts
from signoff.web.views.shapes import Card

# These messages are written for the user. Any other may name hosts, settings and exceptions.
_FOR_USERS = ("blocked",)


@dataclass(frozen=True)
class Reader:
    person: Person
    decidable: Collection[str]
    """The requests that they may decide, among those being shown."""
    sent: Mapping[str, list[SentDecision]] = field(default_factory=dict)
    summaries: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, db: Db, person: Person, shown: Sequence[RequestRow]) -> Self:
        decidable = {row.id for row in access.decidable(db, person, shown)}
        summaries = {row.id: holders.shown_in(db, row.opened, person).summary for row in shown}
        return cls(person, decidable, receipts.of_requests(db, shown), summaries)

    @property
    def is_staff(self) -> bool:
        return self.person.approver or self.person.auditor

    def detail(self, text: str) -> str:
        return text if self.is_staff else ""

    def error(self, code: str, message: str) -> RunError:
        return RunError(code=code, message=message if code in _FOR_USERS else self.detail(message))

    def card(self, row: RequestRow) -> Card:
        opened, may_decide = row.opened, row.id in self.decidable
        summary = self.summaries[row.id]
        if opened.kind == "outcome":  # Its last line is advice in the command line's words.
            summary = self.detail(summary.rpartition("\n")[0] or summary)
        sent = self.sent.get(row.id, [])
        latest = [each for each in sent if each.by == self.person.name][-1:]
        fields = {
            "queued": [each for each in sent if each.status == "queued"],
            "refused": next((each for each in latest if each.error), None),
            "user": opened.undo_by or opened.user,
            "kind": "confirmation"
            if opened.kind == "approval" and opened.for_user
            else opened.kind,
            "summary": summary,
            "waits_for": opened.waits_for if self.is_staff else None,
            "escalated": bool(opened.escalation and opened.escalation.reached),
            "closed": row.closed,
            "may_decide": may_decide,
            "may_edit": may_decide and opened.kind == "approval" and not opened.undo_by,
            "edit_needs_another": policy.an_edit_needs_another(opened),
        }
        return Card.model_validate(dict(opened) | fields)
