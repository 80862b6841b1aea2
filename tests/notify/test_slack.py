"""Slack's messages and clicks, against a mock. Nothing here has run against Slack itself."""

import threading
from urllib.parse import quote

import pytest

from signoff import AllOf, Escalate, Group
from tests.support import events_of, next_event, on_both_stores, until
from tests.support.gateways import failure, http
from tests.support.notifications import HOSTILE, delivered, park
from tests.support.slack import buttons, texts

BOTH = AllOf(Group("finance"), Group("cfo"))


def words(message):
    return "\n".join(text["text"] for text in texts(message["blocks"]))


@pytest.fixture
async def click(web, slack):
    async with http(web.url) as client:
        yield lambda *given, **options: client.post("/slack", **slack.click(*given, **options))


@on_both_stores
async def test_those_who_may_decide_get_a_message_that_follows_the_request(
    kit, slack, click, temporal
):
    run, request = await park(kit, approvers=BOTH)
    await delivered(temporal, request, "request_opened")
    assert len(slack.messages) == 3
    [fay], [finn], [cleo] = (slack.sent_to(member) for member in ("UFAY", "UFINN", "UCLEO"))
    assert '"amount": 12.5' in words(fay)
    assert f"<https://agents.acme.example/x/#/inbox/{quote(request, safe='')}|" in words(fay)
    assert list(buttons(fay)) == ["Approve", "Deny"]

    assert (await click("UFAY", buttons(fay)["Approve"])).status_code == 200
    await until(lambda: all("Signed by fay." in words(each) for each in (fay, finn, cleo)))
    assert [list(buttons(m)) for m in (fay, finn, cleo)] == [
        ["Deny"],
        ["Deny"],
        ["Approve", "Deny"],
    ]

    await kit.client.approve(request, by="cleo")
    assert await run.result() == "paid"
    await until(lambda: all("Approved by fay, cleo." in words(each) for each in (fay, finn, cleo)))
    assert not any(map(buttons, slack.messages.values()))
    assert len(slack.messages) == 3


async def test_a_click_needs_a_signature_a_fresh_timestamp_and_a_known_person(kit, slack, click):
    run, request = await park(kit, approvers=Group("finance"))
    [message] = await until(lambda: slack.sent_to("UFAY"))
    approve, deny = buttons(message).values()

    for forged in ({"secret": "guess"}, {"age": 400}, {"age": -400}):
        assert failure(await click("UFAY", approve, **forged)) == (401, "unauthorized")
    assert (await click("UFAY", approve | {"action_id": "another_apps"})).status_code == 200
    await kit.client.set_person("finn", tenant="acme", slack="UFINN")
    # A stranger, another company's fay, the requester, someone else, and someone who has left.
    refused = ["UNOBODY", "WFAY", "UANN", "UDORA", "UFINN"]
    for member in refused:
        assert (await click(member, approve)).status_code == 200
    await until(lambda: len(slack.whispers) == len(refused))
    assert {(said["response_type"], said["replace_original"]) for _, said in slack.whispers} == {
        ("ephemeral", False)
    }
    assert [each.request for each in await kit.client.pending()] == [request]

    await click("UFAY", deny)
    [closed] = await events_of(run, "request_closed")
    assert (closed.decision, closed.by) == ("denied", "fay")
    await click("UFAY", approve)
    await until(lambda: any("denied by fay" in words(said) for _, said in slack.whispers))


async def test_with_no_worker_a_click_is_queued_and_says_so(kit, slack, click, temporal):
    run, request = await park(kit, approvers=["fay"])
    await delivered(temporal, request, "request_opened")
    [message], agents = slack.sent_to("UFAY"), kit._hosted
    await kit.stop_worker()

    await click("UFAY", buttons(message)["Approve"])
    [(member, said)] = await until(lambda: slack.whispers)
    assert (member, "queued" in words(said)) == ("UFAY", True)
    await kit.host(*agents)
    assert await run.result() == "paid"
    await until(lambda: "Approved by fay." in words(message))


async def test_a_decision_that_overtakes_the_message_still_shows_in_it(
    kit, slack, temporal, monkeypatch
):
    monkeypatch.setattr("signoff.notify.slack.SECONDS", 100)
    posting, go = threading.Event(), threading.Event()
    slack.before_posting = lambda fields: posting.set() or not go.wait(60)
    _, request = await park(kit, approvers=["fay"])
    await until(posting.is_set)
    await kit.client.deny(request, by="fay")
    await delivered(temporal, request, "request_closed")
    go.set()

    await delivered(temporal, request, "request_opened")
    [message] = slack.sent_to("UFAY")
    assert ("Denied by fay." in words(message), buttons(message)) == (True, {})


async def test_a_reminder_is_a_reply_and_an_escalation_reaches_more_people(kit, slack):
    escalate = Escalate(after=2, to=Group("directors"))
    run, _ = await park(kit, approvers=Group("cfo"), remind=1, escalate=escalate)
    await next_event(run, "request_escalated")

    def replies():
        return {each["text"].partition(":")[0] for each in slack.sent_to("UCLEO", replies=True)}

    await until(lambda: "Reminder" in replies())
    first, *_ = await until(lambda: slack.sent_to("UDORA"))
    assert list(buttons(first)) == ["Approve", "Deny"]
    assert {each["channel"] for each in list(slack.messages.values())} == {"DUCLEO", "DUDORA"}


async def test_others_words_stay_text(kit, slack):
    await park(kit, HOSTILE, approvers=["fay"])
    [message] = await until(lambda: slack.sent_to("UFAY"))

    theirs = [text for text in texts(message["blocks"]) if "evil" in text["text"]]
    assert len(theirs) == 2
    for text in theirs:
        assert text["type"] == "plain_text"
        assert not {"<", ">", "\u202e"} & set(text["text"])
        assert "&lt;!channel&gt;" in text["text"] and "&amp;lt;" in text["text"]
    assert message["text"] == "Approval needed (pay)"


async def test_what_cannot_be_shown_whole_cannot_be_approved_here(kit, slack):
    await park(kit, "<" * 800, approvers=["fay"])
    [message] = await until(lambda: slack.sent_to("UFAY"))
    assert list(buttons(message)) == ["Deny"]
    assert "too long" in words(message)


async def test_a_closed_message_has_the_edit_that_ran(kit, slack):
    _, request = await park(kit, approvers=Group("finance"))
    [message] = await until(lambda: slack.sent_to("UFAY"))
    await kit.client.approve(request, by="finn", arguments={"amount": 10, "memo": "Rent."})
    await until(lambda: "Approved by finn" in words(message))
    assert "amount=10.0 (was 12.5)" in words(message) and '"amount": 12.5' not in words(message)
