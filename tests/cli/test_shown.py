"""What is shown is what runs: requests in the terminal."""

import re

from signoff.cli.panels import show_request
from signoff.cli.terminal import out
from signoff.testing import call
from tests.cli import test_commands
from tests.cli.test_commands import PAY, parked
from tests.support import events_of
from tests.support.terminals import Terminal, signoff

id, paid, clerk = test_commands.id, test_commands.paid, test_commands.clerk


async def test_an_approver_reads_what_the_user_wrote_since(site, id, clerk, paid):
    await clerk(call("pay", amount=1, memo="D\u2060E"), "I see.", "I see.", "Done.")
    with Terminal(site.env, *PAY, "--id", id) as terminal:
        await terminal.expect(r'"D\u2060E"')
        await terminal.expect("[a]pprove")
        run, [waiting] = site.client.run(id), await site.client.pending()
        await run.send("Don't pay it.")
        await terminal.reply("bob>", "a\r")
        await terminal.expect('"Don\'t pay it."')
    await run.send("I mean it.")

    request = waiting.request
    assert '"I mean it."' in (await signoff(site, "pending")).stdout
    several = await signoff(site, "approve", request, "another", "--by", "bob")
    assert f"{request}: The user has written since" in several.stdout
    assert paid == []
    alone = await signoff(site, "approve", request, "--by", "bob")
    assert re.search(r"(?s)Don't pay it.*I mean it.*accepted", alone.stdout)


async def test_a_panel_has_a_diff_and_a_line_for_each_item(site, id, clerk):
    await clerk(call("pay", amount=1))
    await parked(site, id=id)
    [request] = await site.client.pending()
    arguments = {
        "edits": [{"oldText": "a\nb\n", "newText": "a\nb\r\n"}],
        "legs": [{"to": "علي", "n": [1, 2.0]}, {"to": "x"}],
    }
    with out.capture() as printed:
        show_request(request.model_copy(update={"arguments": arguments}))

    lines = [" ".join(line.strip("│").split()) for line in printed.get().splitlines()]
    start = lines.index("edits 0.")
    assert lines[start + 1 : start + 6] == [
        r'oldText → newText "a\n"',
        r'- "b\n"',
        r'+ "b\r\n"',
        'legs 0. {"to": "\u2068علي\u2069", "n": [1, 2.0]}',
        '1. {"to": "x"}',
    ]


async def test_an_edit_at_the_prompt_keeps_the_other_arguments(site, id, clerk):
    memo = "a\r\n\U000e0041\u202e\\u202e "
    await clerk(call("pay", amount=70, memo=memo), "Done.")
    with Terminal(site.env, *PAY, "--id", id) as terminal:
        await terminal.reply("bob>", "e\r")
        to_the_zero = "\x01" + "\x06" * len('{"amount": 7')
        await terminal.reply("arguments>", f"{to_the_zero}\x04\r")
        assert await terminal.exit_status() == 0
    [started] = await events_of(site.client.run(id), "tool_started")
    assert started.arguments == {"amount": 7, "memo": memo}
