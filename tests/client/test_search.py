"""Finding runs and decisions, and exporting decisions."""

import csv
import io

import pytest

from signoff import Agent, Approval, Group, SignoffError, tool
from tests.support import events_of, on_both_stores
from tests.support.gateways import failure
from tests.support.statements import statements


@tool(approval=Approval(approvers=Group("finance", count=2)))
def pay(to: str) -> str:
    return "Paid."


@tool(approval=True)
def close() -> str:
    return "Closed."


@pytest.fixture
async def names(kit):
    """By id: a paid, a denied and a waiting run, and a denied one in another tenant."""
    await kit.host(Agent("a", "", tools=[pay, close], model="unused"))
    client = kit.client
    for name in ("fay", "finn"):
        await client.set_person(name, groups=["finance"])
    paid = await client.call("a", "pay", {"to": "张三"}, user="ann", values={"po": 7})
    opened = await kit.approve(paid, by="fay", comment="=HYPERLINK(1)")
    await client.approve(opened.request, by="finn", comment='好的, "ok";\n-1')
    await paid.result()
    names = {paid.id: "paid"}
    for name, tenant in (("denied", None), ("abroad", "acme")):
        run = await client.call("a", "close", user="bob", tenant=tenant, values={"po": "8"})
        await kit.deny(run, by="fay")
        await events_of(run)
        names[run.id] = name
    await kit.request(run := await client.call("a", "close", user="ann"))
    return names | {run.id: "waiting"}


@on_both_stores
async def test_runs_and_decisions_are_found_by_each_filter(kit, names):
    ids = {name: id for id, name in names.items()}

    async def runs(**filters):
        return " ".join(names[run.run] for run in await kit.client.runs(**filters))

    async def decisions(**filters):
        return [
            f"{names[d.run]} {d.decision} {d.by}" for d in await kit.client.decisions(**filters)
        ]

    assert await runs(agent="a", since="today", until="now") == "waiting abroad denied paid"
    assert await runs(status="waiting") == "waiting"
    assert await runs(status="failed", tenant="acme") == "abroad"
    assert await runs(values={"po": "7"}) == "paid"
    assert await runs(values={"po": 8}, before=ids["abroad"]) == "denied"
    for nothing in ({"status": "running"}, {"agent": "b"}, {"until": "yesterday"}):
        assert await runs(**nothing) == ""
    assert (await kit.client.run(ids["paid"]).status()).values == {"po": 7}
    everything = ["abroad denied fay", "denied denied fay", "paid approved finn", "paid signed fay"]
    assert await decisions(since="1h") == everything
    assert await decisions(by="fay", tool="pay") == everything[3:]
    assert await decisions(tenant="acme") == everything[:1]
    assert await decisions(values={"po": 8}, decision="denied", user="bob") == everything[:2]
    assert (
        await decisions(before=(await kit.client.decisions(limit=1))[0].id, limit=2)
        == everything[1:3]
    )
    with pytest.raises(SignoffError, match="one of: running, waiting"):
        await kit.client.runs(status="done")

    await kit.client.erase("ann")
    erased = await kit.client.decisions(run=ids["paid"])
    assert [(d.by, d.arguments, d.comment) for d in erased] == [
        ("finn", None, None),
        ("fay", None, None),
    ]
    assert await runs(values={"po": 7}) == ""


async def test_each_person_sees_their_own_decisions_and_an_export_holds_no_formula(names, web):
    auditor, finn, bob = [
        await web.login("audrey", auditor=True),
        await web.login("finn", approver=True),
        await web.login("bob"),
    ]

    async def seen(client, **filters):
        return [
            names[each["run"]]
            for each in (await client.get("/api/decisions", params=filters)).json()
        ]

    assert [await seen(each) for each in (auditor, finn, bob)] == [
        ["denied", "paid", "paid"],
        ["paid"],
        ["denied"],
    ]
    assert await seen(bob, user="ann") == (await bob.get("/api/runs?user=ann")).json() == []
    [found] = (await auditor.get("/api/runs?value=po=7")).json()
    assert names[found["run"]] == "paid"
    assert failure(await auditor.get("/api/decisions?since=1/2/2026&format=csv")) == (
        422,
        "invalid_date",
    )
    exported = (await auditor.get("/api/decisions?format=csv&tool=pay")).content
    assert exported.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(exported.decode("utf-8-sig"), newline="")))
    assert [(row["by"], row["arguments"], row["comment"]) for row in rows] == [
        ("finn", '{"to": "张三"}', '好的, "ok";\n-1'),
        ("fay", '{"to": "张三"}', "'=HYPERLINK(1)"),
    ]


async def test_a_page_of_runs_or_of_requests_takes_as_many_queries_at_any_length(kit):
    await kit.host(Agent("a", "", tools=[pay], model="unused"))
    await kit.client.set_person("fay", groups=["finance"])
    for number in range(12):
        await kit.request(await kit.client.call("a", "pay", {"to": f"{number}"}))
    await kit.stop_worker()

    async def queries(listing, limit, **filters):
        with statements() as asked:
            assert len(await listing(limit=limit, **filters)) == limit
        return len(asked)

    async def are_fixed(listing, **filters):
        return await queries(listing, 4, **filters) == await queries(listing, 12, **filters) < 10

    assert await are_fixed(kit.client.runs)
    assert await are_fixed(kit.client.pending)
    assert await are_fixed(kit.client.pending, by="fay")
