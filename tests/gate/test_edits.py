"""Under a policy that names people or groups, nobody alone both writes and approves."""

from decimal import Decimal
from typing import Any

import pytest
from pydantic import SecretStr

from signoff import REQUESTER, Agent, Approval, Group, RequestRefused, tool
from tests.support import events_of, statuses

PROPOSED = {"iban": "DE89", "amount": 1500, "fee": 10}


@pytest.fixture
async def edit(kit):
    """Has fay edit a payment. Gives its run, with `paid`, and the request that she edited."""

    async def edit(changes, by="fay", **policy):
        @tool(approval=Approval(**{"approvers": Group("finance")} | policy))
        def pay(iban: str, amount: Decimal | None, fee: int):
            run.paid.append((iban, amount))

        run = await kit.call(Agent("bank", "", tools=[pay]), "pay", PROPOSED, user="ann")
        run.paid = []
        await kit.approve(run, by=by, arguments=PROPOSED | changes)
        return run

    for name in ("fay", "finn"):
        await kit.client.set_person(name, groups=["finance"])
    return edit


@pytest.mark.parametrize(
    ("changes", "policy", "alone"),
    [
        ({"amount": 9999, "iban": "XX00"}, {}, False),
        ({"amount": 900, "iban": "XX00"}, {"approvers": ["fay", "finn"]}, False),
        ({"amount": 1501}, {"approvers": lambda: Group("finance")}, False),
        ({"amount": -1}, {}, False),
        ({"amount": None}, {}, False),
        ({"fee": 5}, {}, False),
        ({"amount": 900}, {"lowerable": []}, False),
        ({"amount": 900}, {}, True),
        ({"amount": 0}, {}, True),
        ({"amount": "1500.00"}, {}, True),
        ({"amount": 900, "fee": 5}, {"lowerable": ["amount", "fee"]}, True),
        ({"iban": "XX00"}, {"approvers": None}, True),
    ],
)
async def test_an_edit_needs_a_second_signature_unless_it_only_lowers(
    kit, edit, changes, policy, alone
):
    run = await edit(changes, **policy)
    if not alone:
        second = await kit.request(run)
        [now] = await kit.client.pending(by="finn")
        assert (now.signers, now.missing, await kit.client.pending(by="fay")) == (["fay"], 1, [])
        with pytest.raises(RequestRefused, match="fay has signed"):
            await kit.client.approve(second.request, by="fay")
        await kit.client.approve(second.request, by="finn")
    [started] = await events_of(run, "tool_started")
    assert (started.signers, len(run.paid)) == (["fay"] if alone else ["fay", "finn"], 1)


async def test_lowering_an_amount_covers_no_change_that_does_not_show(kit):
    @tool(approval=Approval(approvers=["fay"]))
    def pay(iban: SecretStr, amount: int):
        return iban.get_secret_value()

    run = await kit.call(Agent("bank", "", tools=[pay]), "pay", {"iban": "DE89", "amount": 10})
    request = (await kit.request(run)).request
    with pytest.raises(RequestRefused, match="besides its editor's"):
        await kit.client.approve(request, by="fay", arguments={"iban": "XX00", "amount": 9})
    await kit.client.approve(request, by="fay", arguments={"iban": "DE89", "amount": 9})
    assert await run.result() == "DE89"


@pytest.mark.parametrize("signers", [["fay"], ["fay", "finn"]], ids=["anyone", "named"])
async def test_an_edit_of_only_what_does_not_show_is_still_an_edit(kit, signers):
    @tool(approval=Approval(approvers=signers if signers[1:] else None))
    def pay(iban: SecretStr):
        return iban.get_secret_value()

    run = await kit.call(Agent("bank", "", tools=[pay]), "pay", {"iban": "DE89"})
    await kit.approve(run, by="fay", arguments={"iban": "XX00"})
    for name in signers[1:]:
        await kit.approve(run, by=name)
    [started] = await events_of(run, "tool_started")
    assert (await run.result(), started.signers) == ("XX00", signers)


async def test_the_second_signer_reads_who_changed_what(kit, edit):
    run = await edit({"amount": 9999, "iban": "XX00"}, fresh=True)
    second = await kit.approve(run, by="finn")
    assert second.summary.endswith('\nEdited by fay. Before: iban="DE89", amount="1500"')
    assert await statuses(run) == ["ok"]


async def test_a_user_may_edit_what_they_confirm(edit):
    assert await statuses(await edit({"iban": "XX00"}, by="ann", approvers=REQUESTER)) == ["ok"]


async def test_an_editor_cannot_finish_their_own_edit_by_lowering_it(kit, edit):
    run = await edit({"amount": 9999, "iban": "XX00"})
    await kit.approve(run, by="fay", arguments=PROPOSED | {"amount": 9998, "iban": "XX00"})
    assert run.paid == []
    await kit.approve(run, by="finn", arguments=PROPOSED | {"amount": 100, "iban": "XX00"})
    assert (await statuses(run), run.paid) == (["ok"], [("XX00", 100)])


@pytest.mark.parametrize("approvers", [["fay"], ["fay", "FAY", "ann"], Group("cfo")], ids=str)
async def test_an_edit_that_nobody_else_could_sign_is_refused(kit, edit, approvers):
    await kit.client.set_person("fay", groups=["cfo"])
    with pytest.raises(RequestRefused, match="besides its editor's"):
        await edit({"iban": "XX00"}, approvers=approvers)
    [opened] = await kit.client.pending(by="fay")
    assert (opened.arguments["iban"], opened.signers) == ("DE89", [])


def test_a_misspelt_lowerable_fails_when_the_tool_is_defined():
    def pay(amount: int): ...

    with pytest.raises(TypeError, match="lowerable= has 'amout'"):
        tool(pay, approval=Approval(lowerable="amout"))


@pytest.mark.parametrize(("was", "now"), [(1, True), ({"a": [False]}, {"a": [0]})])
async def test_an_edit_between_a_number_and_a_boolean_is_an_edit(kit, was, now):
    ran = []

    @tool(approval=Approval(approvers=["fay", "finn"]))
    def configure(value: Any):
        ran.append(repr(value))

    run = await kit.call(Agent("a", "", tools=[configure]), "configure", {"value": was})
    await kit.approve(run, by="fay", arguments={"value": now})
    second = await kit.request(run)
    assert [repr(each.after) for each in second.caution_data[-1].changes] == [
        repr(now if was == 1 else 0)
    ]
    await kit.client.approve(second.request, by="finn")
    await run.result()
    assert ran == [repr(now)]
