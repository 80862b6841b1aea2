"""Support tickets."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, Connection, func, select

from signoff import Blocked
from signoff.desk.database import TICKETS

Priority = Literal["low", "normal", "high", "urgent"]


@dataclass(frozen=True)
class Ticket:
    ticket_id: str
    title: str
    description: str
    priority: Priority
    state: str


def owned_by(db: Connection, customer: str) -> list[Ticket]:
    return _where(db, TICKETS.c.customer == customer)


def get(db: Connection, customer: str, ticket_id: str) -> Ticket:
    number = int(ticket_id.removeprefix("T-"))
    if found := _where(db, TICKETS.c.customer == customer, TICKETS.c.number == number):
        return found[0]
    raise Blocked(f"This account has no ticket {ticket_id}.")


def create(
    db: Connection, key: str, customer: str, title: str, description: str, priority: Priority
) -> Ticket:
    """Open a ticket, unless `key` has opened one already."""
    if not _where(db, TICKETS.c.key == key):
        db.execute(
            TICKETS.insert().values(
                number=select(func.max(TICKETS.c.number) + 1).scalar_subquery(),
                key=key,
                customer=customer,
                title=title,
                description=description,
                priority=priority,
                state="open",
            )
        )
    return _where(db, TICKETS.c.key == key)[0]


def _where(db: Connection, *conditions: ColumnElement[bool]) -> list[Ticket]:
    rows = db.execute(TICKETS.select().where(*conditions).order_by(TICKETS.c.number.desc()))
    return [
        Ticket(f"T-{row.number}", row.title, row.description, row.priority, row.state)
        for row in rows
    ]
