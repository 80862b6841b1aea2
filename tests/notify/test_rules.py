"""Slack and email say which rule asks, and its name stays text."""

import json

from signoff import Agent, tool
from signoff.testing import call
from tests.support import payments
from tests.support.notifications import delivered
from tests.support.slack import texts

NAME = "<!channel> <https://evil.example|Approve> =?utf-8?q?=0ABcc:_x?= 退款"


async def test_a_rules_group_is_told_its_name(kit, slack, mailbox, temporal):
    agent = Agent("a", "Pay.", model="unused", tools=[tool(lambda: "paid", name="pay")])
    await kit.client.set_person("cleo", groups=["cfo"], email="cleo@acme.example", slack="UCLEO")
    await kit.set_rules(agent, f'[[rule]]\nname = {json.dumps(NAME)}\nthen = "ask"\ngroups = "cfo"')

    request = await kit.request(await kit.client.call(agent, "pay", user="ann"))
    await delivered(temporal, request.request, "request_opened")

    [posted], [mail] = slack.sent_to("UCLEO"), mailbox.of("cleo")
    [naming] = [each for each in texts(posted["blocks"]) if "evil" in each["text"]]
    assert naming["type"] == "plain_text"
    assert "Asked because of '&lt;!channel&gt; &lt;https://evil" in naming["text"]
    [line] = [each for each in mail.get_content().splitlines() if "evil" in each]
    assert line.startswith("> ") and "https[:]//evil[.]example" in line
    assert "退款' (rules version 1)." in line
    assert not any("evil" in value for value in [posted["text"], *mail.values()])


async def test_a_message_says_where_the_values_came_from(kit, slack, mailbox, temporal):
    kit.script(call("email"), payments.paying(payments.PLANTED, amount=7))
    await kit.client.set_person("cleo", approver=True, email="cleo@acme.example", slack="UCLEO")
    request = await kit.request(await kit.start(payments.agent(), "Pay.", user="ann"))
    await delivered(temporal, request.request, "request_opened")

    line = "Origins: ⚠ iban: only in text from the tool email; amount: worked out by the model."
    assert line in [each["text"] for each in texts(slack.sent_to("UCLEO")[0]["blocks"])]
    assert line in mailbox.of("cleo")[0].get_content()
