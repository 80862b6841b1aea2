"""Every version of each tenant's rules file, and what is in force at a start."""

import hashlib
import hmac
import time
from dataclasses import dataclass
from functools import lru_cache

import sqlalchemy as sql

from signoff.core.rules import NONE, Key, Rules, file
from signoff.store import chain
from signoff.store.db.prepared import Prepared
from signoff.store.db.tables import IdentityRow, PauseRow, RulesRow, RunRow
from signoff.store.db.transaction import Db, advisory_lock, within
from signoff.text import to_json

STARTS = "starts"
"""Every start shares this lock. So none is half done once a pause or a new file has had it."""

_MOST_KEPT = 2000
_THEIRS = RulesRow.tenant == sql.bindparam("tenant")
_LAST = sql.select(sql.func.max(RulesRow.version)).where(_THEIRS).correlate(None).scalar_subquery()
_CLOCK = sql.extract("epoch", sql.func.clock_timestamp())
_NOW = Prepared(sql.select(_CLOCK))
_LOCKED = sql.select(advisory_lock()).cte().prefix_with("MATERIALIZED")
_ONCE_LOCKED = Prepared(sql.select(_CLOCK).select_from(_LOCKED))
_STATE = sql.select(
    _LAST,
    sql.select(RulesRow.digest).where(_THEIRS, RulesRow.version == _LAST).scalar_subquery(),
    sql.exists().where(PauseRow.lifted_at.is_(None)),
    IdentityRow.secret,
)
_STATES = {"sqlite": Prepared(_STATE), "postgresql": Prepared(_STATE.add_columns(_CLOCK))}
_DIGEST = (
    sql.select(RulesRow.digest)
    .where(RulesRow.tenant == RunRow.tenant)
    .order_by(RulesRow.version.desc())
    .limit(sql.literal_column("1"))
)
_RUN = Prepared(
    sql.select(_DIGEST.scalar_subquery(), RunRow.table).where(RunRow.id == sql.bindparam("id"))
)

_parsed: dict[str, Rules] = {}


@dataclass(frozen=True)
class InForce:
    """`any_pause` is of any tenant. `at` is as `now` gives it."""

    version: int | None
    rules: Rules
    any_pause: bool
    key: Key
    at: float


def in_force(db: Db, tenant: str) -> InForce:
    """One short query, which is all that a tenant with no rules pays."""
    state = _STATES[db.connection.dialect.name]
    [(version, digest, any_pause, secret, *clock)] = state.select(db.connection, {"tenant": tenant})
    rules = (_parsed.get(digest) or rules_of(db, tenant, version)) if version else NONE
    at = float(clock[0]) if clock else now(db)
    return InForce(version, rules, any_pause, _key(secret, tenant), at)


def run_and_whether_ruled(db: Db, id: str) -> tuple[RunRow | None, bool]:
    """In one trip. A file that is new to this process is parsed now, while it holds no lock."""
    for digest, *values in _RUN.select(db.connection, {"id": id}):
        run = RunRow.of(values)
        if digest and digest not in _parsed:
            in_force(db, run.tenant)
        return run, digest is not None
    return None, False


def rules_of(db: Db, tenant: str, version: int | None) -> Rules:
    if not (version and (row := find(db, tenant, version))):
        return NONE
    if not (rules := _parsed.get(row.digest)):
        if len(_parsed) >= _MOST_KEPT:
            _parsed.clear()
        rules = _parsed[row.digest] = file.parse(row.text)
    return rules


def find(db: Db, tenant: str, version: int) -> RulesRow | None:
    return db.find(RulesRow, {RulesRow.tenant: tenant, RulesRow.version: version})


def last(db: Db, tenant: str) -> int:
    return db.execute(sql.select(_LAST), {"tenant": tenant}).scalar() or 0


def history(db: Db, tenant: str) -> list[RulesRow]:
    return db.all(RulesRow, {RulesRow.tenant: tenant})


def tenants(db: Db) -> list[str]:
    return sorted(db.execute(sql.select(RulesRow.tenant).distinct()).scalars())


def add(db: Db, tenant: str, version: int, text: str, by: str) -> RulesRow:
    digest = hashlib.sha256(text.encode()).hexdigest()
    row = RulesRow(tenant=tenant, version=version, at=now(db), by=by, text=text, digest=digest)
    db.insert(row)
    entry = chain.of_rules(vars(row) | {"text": to_json(text)})
    chain.append(db, tenant, None, chain.head(db, chain.rules_chain(tenant)), [entry], {})
    return row


def now(db: Db, once_locked: str | None = None) -> float:
    """By one clock for all workers. With a lock's name, it takes that first, in the same trip."""
    if db.connection.dialect.name == "sqlite":
        return time.time()
    [[at]] = (_ONCE_LOCKED if once_locked else _NOW).select(db.connection, {"name": once_locked})
    return float(at)


@lru_cache(100)
def _key(secret: str, tenant: str) -> Key:
    def key(text: str) -> str:
        return hmac.digest(secret.encode(), within(tenant, text).encode(), "sha256")[:12].hex()

    return lru_cache(500)(key)
