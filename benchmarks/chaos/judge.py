"""The verdict, from the bank's ledger and from what readers saw."""

import math
from collections import Counter

from benchmarks.chaos.world import LIMIT, actions_of, answer, is_undone


def judge(seed, count, bank, people, last_seqs):
    """The offenders, by kind. `last_seqs` has the length of each run's log in the store."""
    plans = [actions_of(seed, number) for number in range(count)]
    actions = {action.invoice: action for plan in plans for action in plan}
    undone = [plan for number, plan in enumerate(plans) if is_undone(seed, number)]
    done = Counter((entry.order, entry.invoice) for entry in bank.ledger)
    seen, unknown = people.seen, people.left_unknown
    may_be_reversed = {a.invoice for plan in undone for a in plan if done["pay", a.invoice]}
    return {
        "Lost runs": [run for run, events in seen.items() if not _ended_well(run, events)],
        "Lost payments": [
            invoice
            for invoice, action in actions.items()
            if action.is_met_by(action.signers) and not done["pay", invoice]
            if invoice not in unknown
        ],
        "Lost reversals": [
            action.invoice
            for plan in undone
            if unknown.isdisjoint(action.invoice for action in plan)  # An undo stops at those.
            for action in plan
            if done["pay", action.invoice] and not done["reverse", action.invoice]
        ],
        "Repeated actions": [" ".join(action) for action, times in done.items() if times > 1],
        "Unapproved actions": [
            f"{entry.order} {entry.invoice}"
            for entry in bank.ledger
            if not actions[entry.invoice].is_met_by(entry.signers)
            or (entry.order == "reverse" and entry.invoice not in may_be_reversed)
        ],
        "People asked where `reconcile` knew": sorted(people.asked_outcome - bank.could_not_tell),
        "Gaps in events": [
            run
            for run, events in seen.items()
            if [event.seq for event in events] != list(range(1, last_seqs[run] + 1))
        ],
        "Garbled streams": [
            run for run, events in seen.items() if not _deltas_spell_messages(events)
        ],
    }


def judge_the_limit(seed, count, bank, people, company, used):
    """`used` is signoff's own total at the end."""
    actions = (action for number in range(count) for action in actions_of(seed, number))
    small = {action.invoice: action.amount for action in actions if action.is_small}
    paid = [entry for entry in bank.ledger if entry.order == "pay" and entry.invoice in small]
    unsigned = [
        sum(small[entry.invoice] for entry in paid if not entry.signers and entry.at < end)
        for end in (company.changed_at, math.inf)
    ]
    # A call that was left `unknown` keeps its share, and so does one that was reversed.
    counted = {entry.invoice for entry in paid} | (people.left_unknown & small.keys())
    total = sum(small[invoice] for invoice in counted)
    return unsigned, {
        "Unsigned totals over the limit": [
            f"{spent} of {most}"
            for spent, most in zip(unsigned, company.maxes, strict=True)
            if spent > most
        ],
        "Totals that differ from the ledger": [f"{used} for {total}"] if used != total else [],
        "Limits that never bit": [] if people.over_the_limit else [LIMIT],
    }


def judge_the_pause(bank, people, company, freezes):
    """An order takes time to arrive, so one that had started before the pause is let off.

    That is one order of each call that `pause` named. A worker that froze with a call in hand may
    also send it on waking, though the call has since been taken from it.
    """
    events = (event for events in people.seen.values() for event in events)
    started = {event.key: event.at.timestamp() for event in events if event.type == "tool_started"}

    def was_frozen(order):
        since = started.get(order.key, math.inf)
        return any(since < at < company.paused_at for at in freezes[order.worker])

    during = (order for order in bank.arrivals if company.paused_at < order.at < company.resumed_at)
    late = Counter(order.key for order in during if not was_frozen(order))
    return {
        "Orders started during the pause": [*(late - Counter(company.under_way)).elements()],
        "Pauses that held nothing": [] if people.held else ["the only one"],
    }


def _ended_well(run, events):
    if not events or events[-1].type != "run_finished":
        return False
    if run.startswith("undo-"):  # It stops where its twin got there first, or at an `unknown`.
        return events[-1].error is None or events[-1].error.code in ("blocked", "unknown")
    return events[-1].output == answer(int(run.split("-")[1]))


def _deltas_spell_messages(events):
    draft = ""
    for event in events:
        if event.type == "text_delta":
            draft += event.text
        elif event.type == "message" and event.text != draft:
            return False
        elif event.type in ("message", "draft_discarded"):
            draft = ""
    return not draft
