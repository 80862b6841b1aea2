"""What is shown is what runs: requests in Slack and email."""

from signoff import Agent, Approval, Group, tool
from signoff.testing import call
from tests.notify import test_slack
from tests.notify.test_slack import words
from tests.support import until
from tests.support.notifications import park
from tests.support.slack import buttons

click = test_slack.click


async def test_a_click_approves_nothing_once_the_user_has_written(kit, slack, mailbox, click):
    @tool(approval=Approval(approvers=Group("finance"), remind=1))
    def pay(memo: str, to: str, amounts: list[int]) -> str:
        return "paid"

    await kit.client.set_person("fay", groups=["finance"], slack="UFAY", email="fay@acme.example")
    kit.script(call("pay", memo="\u2060", to="علي", amounts=[1, 2]), "I see.")
    await kit.host(Agent("a", "Pay.", tools=[pay]))
    run = await kit.client.start("a", "Pay", user="ann")
    [message, *_] = await until(lambda: slack.sent_to("UFAY"))
    assert 'pay(memo="\\u2060", to="\u2068علي\u2069", amounts=[1, 2])' in words(message)
    approve = buttons(message)["Approve"]
    await run.send("Don't.")

    await click("UFAY", approve)
    [(_, said)] = await until(lambda: slack.whispers)
    assert "has written since" in words(said)
    await until(lambda: "ann has written since" in words(message))
    assert list(buttons(message)) == ["Deny"]
    await until(lambda: "ann has written since" in mailbox.of("fay")[-1].get_content())
    assert len(await kit.client.pending()) == 1


async def test_an_email_says_when_it_is_not_whole(kit, mailbox):
    await park(kit, "x" * 20_000, approvers=Group("cfo"))
    [message] = await until(lambda: mailbox.of("cleo"))
    assert "only its start is below" in message.get_content().partition("> ")[0]
