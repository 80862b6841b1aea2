"""An undo that nobody can approve, and a request whose time is up, in the terminal."""

import pytest

from signoff import Worker
from tests.support import next_event
from tests.support.terminals import signoff
from tests.web.test_deciders import paying


@pytest.fixture(autouse=True)
def same_site(site, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)


async def test_an_undo_that_only_its_asker_could_approve_says_how_to_withdraw_it(site):
    await signoff(site, "token", "bob", "--approver", "--auditor")
    async with Worker(paying()):
        run = await site.client.call("a", "pay", {"amount": 700}, user="ann")
        await site.client.approve((await next_event(run, "request_opened")).request, by="bob")
        await run.result()
        asked = await signoff(site, "undo", run.id, "--by=bob", "--comment=Twice", "--detach")
        undo = site.client.run(asked.stdout.strip())
        assert (await next_event(undo, "request_opened")).undoes.comment == "Twice"
    assert f"so does not count. Withdraw it with: signoff cancel {undo.id}" in " ".join(
        asked.stderr.split()
    )


async def test_no_command_is_offered_for_a_request_whose_time_is_up(site):
    async with Worker(paying(timeout=0.01)):
        run = await site.client.call("a", "pay", {"amount": 7})
        await next_event(run, "run_finished")
    shown = (await signoff(site, "watch", run.id)).stdout
    assert ("Approval needed" in shown, "signoff approve" in shown) == (True, False)
