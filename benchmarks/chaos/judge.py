"""The verdict, from the bank's ledger and from what readers saw."""

from collections import Counter

from benchmarks.chaos.world import answer, plan


def judge(seed, count, bank, seen, last_seqs, left_unknown):
    """`seen` has each run's events as its live reader got them. Returns the offenders by kind."""
    actions = [a for number in range(count) for turn in plan(seed, number) for a in turn]
    paid = Counter(bank.ledger)
    early = bank.paid_before_approval
    return {
        "lost runs": [n for n in range(count) if not _completed(seen[n], n)],
        "lost actions": [
            a.reference
            for a in actions
            if a.allowed and not paid[a.reference] and a.reference not in left_unknown
        ],
        "repeated actions": [reference for reference, times in paid.items() if times > 1],
        "unapproved actions": [
            a.reference for a in actions if a.needs_approval and a.reference in early
        ],
        "gaps in events": [
            n for n in range(count) if [e.seq for e in seen[n]] != list(range(1, last_seqs[n] + 1))
        ],
        "garbled streams": [n for n in range(count) if not _deltas_spell_messages(seen[n])],
    }


def _completed(events, number):
    return bool(events) and getattr(events[-1], "output", None) == answer(number)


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
