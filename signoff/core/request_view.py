"""What a person is shown of a request. Every screen and message only lays this out.

`store/record/request_views.py` makes one with all that the store can add for a reader.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any, Literal

from signoff.core import cautions, decisions, edits, policy, standing
from signoff.core.origins import in_words
from signoff.events import Change, RequestClosed, RequestOpened, SentDecision
from signoff.text import call_text, clean, cut, is_large

Kind = Literal["approval", "confirmation", "question", "outcome"]

_TITLES = {
    "approval": "Approval needed",
    "confirmation": "Please confirm",
    "question": "Question",
    "outcome": "Outcome in doubt",
}
_SUBJECTS = {"approval": "Approval needed", "question": "A question", "outcome": "A call in doubt"}


def default_summary(tool: str, arguments: Mapping[str, Any]) -> str:
    return clean(cut(call_text(tool, arguments), 500))


def as_json(arguments: Any, indent: int) -> str:
    """Indenting is slow, and large ones are cut anyway."""
    return json.dumps(arguments, ensure_ascii=False, indent=None if is_large(arguments) else indent)


def outcome_opening(tool: str) -> str:
    return f"{tool} may or may not have happened. "


def outcome_advice(key: str) -> str:
    """The end of an outcome's summary. Stored requests have these words, so they must stay."""
    return (
        f"\nCheck for key {key}. Approve runs it once more under that key, "
        "deny leaves it unknown, and answer supplies its result."
    )


@dataclass(frozen=True)
class RequestView:
    """A request as it stands, for one reader.

    Attributes:
        may_decide: It waits for the reader. They `may_deny` it even if it does not.
        sent: The reader's own decisions on it, with their verdicts. An auditor has everyone's.
        paused: Its call will not start until a pause is lifted.
        expired: Its time is up, though no worker has closed it yet.
        signers: With their groups as they are now.
        since: What its user has written since it opened, while it is open.
        is_masked: It has `sensitive=` values, which are left out.
        masked_edit: Its `edit`, which the masked arguments no longer show.
    """

    opened: RequestOpened
    closed: RequestClosed | None = None
    may_decide: bool = False
    sent: Sequence[SentDecision] = ()
    paused: bool = False
    may_deny: bool = False
    expired: bool = False
    signers: policy.Groups = field(default_factory=dict)
    since: Sequence[str] = ()
    is_masked: bool = False
    masked_edit: Sequence[Change] = ()

    @property
    def kind(self) -> Kind:
        kind = self.opened.kind
        return "confirmation" if kind == "approval" and self.opened.for_user else kind

    @property
    def title(self) -> str:
        return _TITLES[self.kind]

    @property
    def subject(self) -> str:
        """The title of a message about it."""
        return _SUBJECTS[self.opened.kind]

    @property
    def headline(self) -> str:
        """All that it says in words: the question, or the summary with its cautions and advice."""
        return "\n".join([self.opened.summary, *map(cautions.words, self.opened.lapses)])

    @property
    def why(self) -> str:
        """The rules and limits that ask, if any do."""
        names = ", ".join(map(repr, self.opened.reasons))
        return (
            f"Asked because of {names} (rules version {self.opened.rules_version})."
            if names
            else ""
        )

    @property
    def origins(self) -> list[tuple[str, bool]]:
        """Where its values came from, in clauses, and whether each should catch the eye."""
        is_edited = self.closed and self.closed.arguments is not None
        return [] if is_edited else in_words(self.opened.origins, self.opened.origin_notes)

    @property
    def may_stand(self) -> bool:
        """Whether to offer "and don't ask again"."""
        return standing.why_not(self.opened) is None

    @property
    def heading(self) -> str:
        """The headline for above a table of the arguments, which a default summary only repeats."""
        tool = self.opened.tool
        first, *rest = self.headline.split("\n")
        is_default = first == default_summary(tool, self.opened.arguments)
        return "\n".join([tool if is_default else first, *rest])

    @property
    def without_advice(self) -> str:
        """The headline for a screen whose buttons are not named as the advice names them."""
        return self.headline.removesuffix(outcome_advice(self.opened.key))

    @property
    def arguments(self) -> dict[str, Any] | None:
        """Those that a decision is about. A question has none."""
        return None if self.kind == "question" else self.opened.arguments

    @property
    def edit(self) -> Sequence[Change]:
        """What the approver who closed it has changed."""
        edited = self.closed.arguments if self.closed else None
        return self.masked_edit or edits.changes(self.arguments, edited)

    def arguments_as_json(self, indent: int) -> str:
        return as_json(self.opened.arguments, indent)

    @property
    def verbs(self) -> tuple[decisions.Verb, ...]:
        return decisions.VERBS[self.opened.kind]

    @property
    def may_edit(self) -> bool:
        return self.may_decide and self.opened.kind == "approval" and not self.opened.undo_by

    @property
    def approvers(self) -> list[str]:
        """Those whom it names, and who could approve it."""
        opened = self.opened
        named = opened.approvers or ()
        return [name for name in named if not decisions.barred(opened, name, "approve")]

    @property
    def wanted(self) -> str:
        """Whose decision is missing."""
        opened = self.opened
        but = f" but {opened.user}" if opened.approvers is None and opened.user else ""
        return opened.waits_for or policy.open_to(opened) + but

    @property
    def progress(self) -> str:
        """Whom it was asked for, and who has signed and is missing, or else how it ended."""
        opened, closed = self.opened, self.closed
        said = [f"Asked for {opened.user}."] if opened.user else []
        said += [self.why] if self.why else []
        if closed:
            signers = closed.signers if closed.decision == "approved" else []
            by = ", ".join(signers) or closed.by
            edited = ", with edited arguments" if closed.arguments and signers else ""
            said.append(closed.decision.capitalize() + (f" by {by}" if by else "") + f"{edited}.")
            return " ".join(said)
        if opened.signers:
            said.append(f"Signed by {', '.join(opened.signers)}.")
        if self.expired:
            return " ".join([*said, "Expired."])
        if opened.waits_for:
            said.append(f"It waits for {opened.waits_for}.")
        if opened.expires_at:
            said.append(f"It expires at {opened.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC.")
        return " ".join(said)
