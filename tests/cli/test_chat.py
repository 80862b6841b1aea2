"""Questions, files and a call's end in `signoff chat`."""

import json

from signoff.testing import call
from tests.cli import test_commands
from tests.cli.test_commands import CHAT, CTRL_D
from tests.support.samples import PNG
from tests.support.terminals import Terminal, signoff

clerk, paid = test_commands.clerk, test_commands.paid
WHICH = call("ask_user", question="Which?")


async def test_a_question_takes_a_file_and_lets_another_message_by(site, clerk, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(PNG)
    model = await clerk(WHICH, "At nine.", call("pay", amount=1))

    with Terminal(site.env, *CHAT) as terminal:
        await terminal.reply("ann>", "It broke\r")
        await terminal.expect("Type the answer")
        await terminal.reply("ann>", "/message When do you open?\r")
        await terminal.expect("At nine.")
        await terminal.reply("ann>", f"/file {__file__}\r")
        await terminal.expect("is not an image")
        await terminal.reply("ann>", f"/file {photo}\r")
        await terminal.expect("goes with")
        await terminal.reply("ann>", "\r")
        await terminal.expect("answered by ann: photo.png")
        await terminal.expect("bob>")
        await site.client.run((await site.client.pending())[0].run).cancel()
        await terminal.expect("pay cancelled")
        await terminal.reply("ann>", f"/file {photo}\r")
        await terminal.expect("goes with")
        await terminal.reply("ann>", CTRL_D)
        await terminal.expect("Not sent: photo.png")

    assert json.dumps(model.requests[-1]["messages"]).count("data:image/png") == 1


async def test_a_script_answers_with_a_file(site, clerk, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(PNG)
    await clerk(WHICH, "Thanks.")
    piped = await signoff(site, *CHAT, input=f"It broke\n/file {photo}\n/answer This\n")
    for words in ("answered by ann: This", "+ photo.png", "clerk: Thanks."):
        assert words in piped.stdout
