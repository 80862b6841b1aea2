"""Who is reminded of a request that has some of its signatures, and what a signer can do."""

import re

from tests.notify import test_slack
from tests.support import events_of, next_event, until
from tests.support.notifications import delivered, park
from tests.support.slack import buttons

click = test_slack.click


async def test_only_the_missing_signer_is_reminded_and_one_who_has_signed_can_deny(
    kit, slack, mailbox, click, temporal
):
    run, request = await park(kit, approvers=test_slack.BOTH)
    await delivered(temporal, request, "request_opened")
    await kit.client.approve(request, by="fay")
    [message] = slack.sent_to("UFAY")
    await until(lambda: list(buttons(message)) == ["Deny"])
    await click("UFAY", buttons(message)["Deny"])
    [closed] = await events_of(run, "request_closed")
    assert (closed.decision, closed.by) == ("denied", "fay")

    run, request = await park(kit, approvers=test_slack.BOTH, remind=1)
    await kit.client.approve(request, by="fay")
    signed = await next_event(run, "request_signed")
    reminder = await anext(run.events(signed.seq))
    await delivered(temporal, request, "request_reminded", reminder.seq)
    id = f"{request}:request_reminded:{reminder.seq}"
    deliveries = str((await temporal.get_workflow_handle(id).fetch_history()).events)
    assert set(re.findall(r"\b(?:fay|finn|cleo)\b", deliveries)) == {"cleo"}  # By email.
