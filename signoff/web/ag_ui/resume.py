"""A front end's answers to interrupts, as decisions."""

from contextlib import suppress

from pydantic import ValidationError

from signoff.client import Client
from signoff.define.parameters import explain
from signoff.errors import RequestRefused, SignoffError
from signoff.store.db.tables import RequestRow
from signoff.web.ag_ui.shapes import Payload, Resume


def payload_of(entry: Resume) -> Payload | None:
    """None if the person walked away from the interrupt."""
    try:
        return Payload.model_validate(entry.payload) if entry.status == "resolved" else None
    except ValidationError as error:
        raise SignoffError(
            "invalid_resume",
            f"The payload for {entry.interrupt_id} won't do ({explain(error)}). Send "
            '{"approved": true} or false, with optional "comment" and "arguments", or {"text": …}.',
        ) from None


async def decide(client: Client, row: RequestRow, payload: Payload | None, by: str) -> None:
    if payload is None:
        await _abandon(client, row, by)
    elif _is_a_repeat(row, payload, by):
        return
    elif payload.text is not None:
        await client.answer(row.id, payload.text, by=by)
    elif payload.approved:
        await _approve(client, row, payload, by)
    else:
        await client.deny(row.id, by=by, comment=payload.comment)


async def _approve(client: Client, row: RequestRow, payload: Payload, by: str) -> None:
    """Only a worker can tell an edit from arguments that were sent back as they were."""
    try:
        await client.approve(row.id, by=by, comment=payload.comment, arguments=payload.arguments)
    except RequestRefused as refusal:
        if refusal.code != "already_signed":
            raise


async def _abandon(client: Client, row: RequestRow, by: str) -> None:
    """This is also how a front end gets past a request that has closed since it was shown."""
    if row.closed:
        return
    if row.opened.kind == "question":  # It cannot be denied, and its tool cannot go on.
        await client.run(row.run).cancel()
        return
    with suppress(RequestRefused):
        await client.deny(row.id, by=by)


def _is_a_repeat(row: RequestRow, payload: Payload, by: str) -> bool:
    """AG-UI lets a front end send the same resume again."""
    if (closed := row.closed) is None:
        # With none missing, it waits for one of its signers to approve it again.
        signed = by in row.opened.signers and row.opened.missing
        return bool(signed and payload.approved and payload.arguments is None)
    ended = "approved" if closed.decision == "edited" else closed.decision
    decision = {None: "answered", True: "approved", False: "denied"}[payload.approved]
    closed_it = (closed.by, ended, closed.text) == (by, decision, payload.text)
    # The store has an edit as it was validated, where 300 may have become "300".
    edit, stored = payload.arguments or {}, closed.arguments or row.opened.arguments
    return (closed_it or (by in closed.signers and decision == "approved")) and all(
        value == stored.get(name) or str(value) == stored.get(name) for name, value in edit.items()
    )
