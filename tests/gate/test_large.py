"""Work that grows with a call's size keeps off the event loop, and out of the store's locks."""

import logging
import threading
from types import SimpleNamespace

import pytest
import rfc8785
from pydantic import BaseModel, field_validator

from signoff import Agent, tool
from signoff.core.rules.kinds import Kind
from signoff.schemas import near_misses
from signoff.store import chain
from signoff.store.db import tables
from signoff.testing import call
from signoff.text import is_large, start_of, to_json
from tests.support import events_of, until
from tests.support.rules import rule

MANY = 2000


def rows(number):
    return [{"sku": f"a{n}", "count": n} for n in range(number)]


def thread():
    return threading.current_thread().name


class Row(BaseModel):
    sku: str
    count: int


@pytest.mark.parametrize(
    ("value", "large"),
    [
        ("a" * 1000, False),
        (rows(100), False),
        ("a" * 100_000, True),
        ({"a": [{"b": "a" * 100_000}]}, True),
        ({"a" * 100_000: None}, True),
        ([None] * 10_000, True),
        (rows(MANY), True),
    ],
    ids=range(7),
)
def test_what_is_large(value, large):
    assert is_large(value) is large


def test_the_start_of_a_value_reads_as_the_whole_does():
    whole = {"a": [None, 1.5, {"b": "c" * 50, "": []}], "k" * 30: rows(100)}
    for room in range(150):
        text = to_json(start_of(whole, room))
        assert text[:room] == to_json(whole)[:room]
        assert len(text) < 4 * room + 20


@pytest.mark.parametrize("number", [1, MANY])
async def test_only_a_large_call_or_answer_leaves_the_event_loop(kit, number):
    threads = {"validated": set(), "copied": set()}

    class Watched(BaseModel):
        rows: list[Row]

        @field_validator("rows")
        @classmethod
        def validated(cls, given):
            threads["validated"].add(thread())
            return given

        def __deepcopy__(self, memo):
            threads["copied"].add(thread())
            return super().__deepcopy__(memo)

    @tool(approval=True, guard=lambda batch: True)
    def load(batch: Watched):
        return len(batch.rows)

    batch = {"rows": rows(number)}
    kit.script(call("load", batch=batch), Watched(**batch).model_dump_json())
    threads["validated"].clear()
    run = await kit.start(Agent("a", "", tools=[load], output=Watched), "Load them.")
    await kit.approve(run, arguments={"batch": {"rows": rows(number + 1)}})
    [end] = await events_of(run, "run_finished")
    assert end.output == batch
    for found in threads.values():
        assert found == {thread()} if number == 1 else found and thread() not in found


async def test_a_payment_is_made_while_a_large_call_is_being_validated(kit):
    entered, paid = threading.Event(), threading.Event()

    class Slow(BaseModel):
        rows: list[Row]

        def model_post_init(self, context):
            entered.set()
            assert paid.wait(20)

    @tool
    def load(batch: Slow):
        return len(batch.rows)

    agent = Agent("a", "", tools=[load, tool(lambda: "Paid.", name="pay")])
    large = await kit.call(agent, "load", {"batch": {"rows": rows(MANY)}})
    await until(entered.is_set)
    assert await (await kit.call(agent, "pay")).result() == "Paid."
    paid.set()
    assert await large.result() == MANY


async def test_a_guard_gets_copies_of_only_the_arguments_that_it_names(kit):
    class NotCopied(BaseModel):
        def __deepcopy__(self, memo):
            raise AssertionError

    @tool(guard=lambda amount: amount < 5)
    def pay(amount: int, rest: NotCopied):
        return "Paid."

    run = await kit.call(Agent("a", "", tools=[pay]), "pay", {"amount": 1, "rest": {}})
    assert await run.result() == "Paid."


async def test_rules_read_large_arguments_outside_the_stores_locks(kit, monkeypatch):
    threads, read = set(), Kind.read
    monkeypatch.setattr(Kind, "read", lambda *given: (threads.add(thread()), read(*given))[1])

    @tool
    def pay(rows: list[Row]):
        return len(rows)

    agent = Agent("a", "", tools=[pay])
    await kit.set_rules(agent, rule("many", "ask", when=f"rows.length >= {MANY}"))
    run = await kit.call(agent, "pay", {"rows": rows(MANY)})
    opened = await kit.approve(run, arguments={"rows": rows(MANY + 1)})
    assert (opened.reasons, await run.result()) == (["many"], MANY + 1)
    assert threads
    assert not [name for name in threads if name == thread() or name.startswith("signoff-")]


async def test_a_request_is_parsed_under_the_lock_only_to_file_judge_and_record_it(
    kit, monkeypatch
):
    parsed, validate = [], tables._EVENT.validate_python

    def watched(fields):
        if fields["type"] == "request_opened" and thread().startswith("signoff-write"):
            parsed.append(fields["request"])
        return validate(fields)

    monkeypatch.setattr(tables, "_EVENT", SimpleNamespace(validate_python=watched))

    @tool(approval=True)
    def load(rows: list[Row]):
        return len(rows)

    run = await kit.call(Agent("a", "", tools=[load]), "load", {"rows": rows(MANY)})
    opened = await kit.approve(run)
    assert await run.result() == MANY
    assert parsed == [opened.request] * 3


async def test_a_large_calls_values_are_masked_in_the_log(kit, caplog):
    @tool(sensitive=["secret"])
    async def load(secret: str, rows: list[Row]):
        logging.getLogger("shop").warning("Loading with %s", secret)

    given = {"secret": "open-sesame-42", "rows": rows(MANY)}
    await (await kit.call(Agent("a", "", tools=[load]), "load", given)).result()
    assert "Loading with ***" in caplog.text


def test_a_lists_schema_is_consulted_no_more_for_many_items_than_for_one(monkeypatch):
    fits, counts = near_misses._fits, []
    monkeypatch.setattr(near_misses, "_fits", lambda *given: (counts.append(1), fits(*given))[1])

    @tool
    def load(rows: list[Row]): ...

    def consulted(number):
        counts.clear()
        load.parameters.validate(to_json({"rows": rows(number)}))
        return len(counts)

    assert consulted(100) == consulted(1)


def test_a_decisions_content_is_hashed_as_canonical_json():
    odd = "".join(map(chr, range(0x2100))) + "\U0001f600\uffff"
    said = {"by": odd, "user": None} | dict.fromkeys(chain.SAID, odd)
    row = dict.fromkeys([*chain.DECIDED, "salt", "digest"]) | said
    assert chain.of_decision(row).content == rfc8785.dumps(said).decode()
