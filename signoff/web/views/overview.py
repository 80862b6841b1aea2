"""An auditor's overview."""

from datetime import UTC, datetime, timedelta, timezone

from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.store import Db
from signoff.store.people.access import Everything, may
from signoff.store.record import overview
from signoff.web.views import shapes
from signoff.web.views.reader import Reader

_AGES = [hours * 3600 for hours in (1, 4, 24, 72)]
_DOUBTS_SHOWN = 20


def read(db: Db, caller: Person, days: int, utc_offset: int) -> shapes.Overview:
    tenant = caller.tenant or ""
    if not may(db, caller, "read", Everything(tenant)):
        raise SignoffError("not_allowed", "The overview is for auditors.")
    now = datetime.now(timezone(timedelta(minutes=utc_offset)))
    first = now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days - 1)

    by_day = [shapes.Day(day=first.date() + timedelta(number)) for number in range(days)]
    for number, runs, cost, unpriced in overview.runs_by_day(db, tenant, first.timestamp()):
        day = by_day[min(int(number), days - 1)]  # A worker's clock may be ahead.
        day.runs, day.unpriced = day.runs + runs, day.unpriced + unpriced
        day.cost += cost or 0
    tools: dict[str, shapes.ToolDecisions] = {}
    for tool, decision, count in overview.approvals_by_tool(db, tenant, first.timestamp()):
        setattr(tools.setdefault(tool, shapes.ToolDecisions(tool=tool)), decision, count)
    ages = overview.waiting_by_age(db, tenant, now.timestamp(), _AGES)
    kinds = overview.waiting_by_kind(db, tenant)
    oldest = min((at for _, _, at in kinds if at), default=None)
    reader = Reader(caller, ())
    return shapes.Overview(
        waiting=sum(ages.values()),
        oldest=datetime.fromtimestamp(oldest, UTC) if oldest else None,
        ages=[ages.get(index, 0) for index in range(len(_AGES) + 1)],
        in_doubt=sum(count for kind, count, _ in kinds if kind == "outcome"),
        doubts=[reader.card(row) for row in overview.in_doubt(db, tenant, _DOUBTS_SHOWN)],
        tools=sorted(tools.values(), key=lambda each: (-each.approved - each.denied, each.tool)),
        days=by_day,
    )
