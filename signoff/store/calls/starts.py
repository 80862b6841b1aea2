"""Clearing a call and committing its start, in one transaction, so that nothing changes between."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from signoff.core import state
from signoff.core.clearance import Allow, Around, Ask, CallFacts, Hold, Verdict, clearance, fate
from signoff.core.notes import ToolRepeated
from signoff.core.rules import Ruling, Scope, Share, Subject
from signoff.core.state import Declaration
from signoff.events import ToolPaused, ToolStarted
from signoff.store.calls import calls, claims, earlier
from signoff.store.db.tables import CallRow, Cleared, RunRow
from signoff.store.db.transaction import Db, Values
from signoff.store.log import RunTx, require_wanted
from signoff.store.messages import queued, transcripts
from signoff.store.people import people
from signoff.store.rules import pauses, shares, standing, versions


class NeedsOrigins(Exception):
    """A rule does. They take too long to trace under the locks."""


class HasEarlier(Exception):
    """Only the tool's code can tell whether these calls are equal to this one."""

    def __init__(self, found: earlier.Earlier) -> None:
        super().__init__()  # Or a traceback would quote them.
        self.found = found


@dataclass(frozen=True)
class _Clearing:
    verdict: Verdict
    subject: Subject
    version: int | None
    ledger: shares.Ledger
    shares: Mapping[Share, Decimal]  # With what was used before each.
    reads_groups: bool


def verdict(tx: RunTx, call: CallRow, facts: CallFacts, arguments: dict[str, Any]) -> Verdict:
    """What a start would be told. It changes nothing."""
    return _clear(tx, call, facts, arguments).verdict


def obstacle(
    tx: RunTx, call: CallRow, facts: CallFacts, arguments: dict[str, Any]
) -> Verdict | None:
    """`start`, short of starting."""
    found = _clear(tx, call, facts, arguments)
    return None if isinstance(found.verdict, Allow) else _stop(tx, call, facts, found)


def start(
    tx: RunTx,
    call: CallRow,
    facts: CallFacts,
    arguments: dict[str, Any],
    handed_out_at: float = 0,
    worker: str = "",
    task: str | None = None,
) -> CallRow | Verdict:
    """Commit a start, or return what stands in its way. `task` is a sub-agent's."""
    require_wanted(tx.run)
    assert facts.tool
    found = _clear(tx, call, facts, arguments)
    if not isinstance(verdict := found.verdict, Allow):
        return _stop(tx, call, facts, found)
    effect = state.riskiest(call.effect, facts.tool.effect)
    # Recorded before the body runs: after a crash, this doubt is all that is known.
    doubt = None if effect == "agent" else "The worker stopped while the tool was running."
    changes = _first_clearing(call, facts, found)
    changes |= {
        CallRow.effect: effect,
        CallRow.arguments: arguments,
        CallRow.tries: call.tries + 1,
        CallRow.handed_out_at: handed_out_at,
        CallRow.under_way: True,
        CallRow.held: False,
        CallRow.doubt: doubt,
        CallRow.earlier_doubt: None if verdict.afresh else call.doubt,
        CallRow.final: facts.tool.final,
    }
    if call.effect is None:
        changes |= {CallRow.started_at: found.subject.at, CallRow.rulings: _stored(verdict.rulings)}
    started, about = calls.change(tx, call, changes), {"key": call.key, "tool": call.tool}
    claims.begin_body(tx, started, worker)
    if call.effect is None:
        found.ledger.take([(share, call.key, found.subject.at) for share in found.shares])
        said = {"approval": "given" if facts.signers else "not_needed", "signers": facts.signers}
        ruled = {"reasons": calls.reasons(started), "rules_version": found.version}
        tx.emit(ToolStarted, call, **about, **said, **ruled, arguments=arguments, once=call.once)
    else:
        tx.start_again(started, facts.signers)
    if call.effect and call.doubt:
        id = f"repeat:{call.key}:{call.version}"
        tx.note(ToolRepeated, "tool_repeated", id, **about, reason=call.doubt)
    if task is not None:
        transcripts.add(tx, call.key, 0, [{"role": "user", "content": task}])
    return started


def _stored(rulings: Sequence[Ruling]) -> list[dict[str, Any]] | None:
    return [{"name": r.name, "then": r.then, "groups": r.groups} for r in rulings] or None


def subject_of(run: RunRow, call: CallRow, tool: Declaration, arguments: dict[str, Any]) -> Subject:
    return Subject(
        tool=tool.name or call.tool,
        writes=tool.writes,
        path=call.path,
        arguments=arguments,
        kind=tool.arguments,
        reversal=bool(call.undoes),
        undoes_with=tool.also_named if call.undoes else None,
        run=run.id,
        user=run.user,
        tenant=run.tenant or None,
        values=run.given_values if run.trusted_values else {},
    )


def _clear(tx: RunTx, call: CallRow, facts: CallFacts, arguments: dict[str, Any]) -> _Clearing:
    """The locks are taken in this order everywhere: names, starts, shares, standing approvals."""
    assert facts.tool
    run, subject = tx.run, subject_of(tx.run, call, facts.tool, arguments)
    # Earlier calls bear on one that people have signed only if it must be asked about again.
    if not (is_signed := facts.approved and not facts.approved.signed_ahead):
        _require_no_earlier(tx, facts)
    rivals = [claim.holder for claim in claims.rivals(tx, call, lock=True)]
    tx.lock(versions.STARTS, shared=True)
    today = versions.in_force(tx, run.tenant)
    if facts.origins is None and today.rules.trace(subject):
        raise NeedsOrigins
    counts = today.rules.counting(*subject.reach)
    groups = people.groups_of(tx, run.tenant, run.user or "") if today.rules.reads_groups else ()
    at = shares.lock(tx, run.tenant) if counts else today.at
    subject = replace(
        subject, at=at, groups=sorted(groups), origins=facts.origins, misfit=facts.misfit
    )
    scope = Scope(subject, today.rules.zone, facts.read)
    own = today.rules.shares(subject, today.key, scope) if counts else []
    # A call has one share of a limit, however often it starts.
    own = [share for share in own if call.effect is None or share.amount is None]
    ledger = shares.Ledger(tx, own)
    used = {share: ledger.used(share) for share in own}
    rulings = today.rules.rulings(subject, used, scope)
    asks = [each for each in rulings if each.then == "ask"]
    around = Around(
        rivals=rivals,
        unanswered=queued.unanswered(tx, run),
        rulings=rulings,
        version=today.version,
        paused=today.any_pause and _is_paused(tx, run, call, facts.tool),
        groups=standing.signers(tx, facts.approved, asks, today.version) if facts.approved else {},
    )
    if isinstance(said := clearance(facts, around), Ask) and is_signed:
        _require_no_earlier(tx, facts)
    return _Clearing(said, subject, today.version, ledger, used, today.rules.reads_groups)


def _require_no_earlier(tx: RunTx, facts: CallFacts) -> None:
    if facts.earlier_unread and ((found := earlier.read(tx, tx.run)).unknown or found.denials):
        raise HasEarlier(found)


def _is_paused(db: Db, run: RunRow, call: CallRow, tool: Declaration) -> bool:
    return any(
        pauses.covers(each, run.tenant, call.path, name, call.undoes)
        for each in pauses.live(db, run.tenant)
        for name in filter(None, [tool.name or call.tool, tool.also_named])
    )


def _first_clearing(call: CallRow, facts: CallFacts, found: _Clearing) -> dict[Any, Any]:
    """All that `rules try` needs to clear it again."""
    if call.effect or facts.signers or isinstance(found.verdict, Hold):
        return {}
    subject = found.subject
    cleared = Cleared(at=subject.at, fate=fate(found.verdict), writes=subject.writes)
    if facts.wants_approval or facts.inherited:
        cleared["wants"] = "waivable" if facts.waivable else "firm"
    if getattr(found.verdict, "rivals", ()) or facts.unknown_twin or facts.last_denied:
        cleared["doubted"] = True
    if any(share.amount is None and not seen for share, seen in found.shares.items()):
        cleared["watched"] = True
    if subject.undoes_with:
        cleared["undoes_with"] = subject.undoes_with
    if found.reads_groups:
        cleared["groups"] = list(subject.groups)
    if cleared["fate"] != "allow":
        cleared["arguments"] = dict(subject.arguments)
    return {CallRow.cleared: cleared}


def _stop(tx: RunTx, call: CallRow, facts: CallFacts, found: _Clearing) -> Verdict:
    """It keeps its version, since the gate goes on from the row that it has."""
    verdict, changes = found.verdict, _first_clearing(call, facts, found)
    unchanged: Values = {CallRow.key: call.key, CallRow.version: call.version}
    if (held := isinstance(verdict, Hold) and verdict.paused) != call.held:
        changes |= {CallRow.held: held, CallRow.under_way: False, CallRow.writes: call.writes}
    if changes and tx.update(CallRow, unchanged, changes) and held:
        tx.emit(ToolPaused, call, key=call.key, tool=call.tool)
    return verdict
