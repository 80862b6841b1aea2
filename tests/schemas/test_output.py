"""A typed output is what the model said, for whoever reads it."""

import json
import uuid
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, RootModel, SecretStr

from signoff import Agent, tool
from signoff.schemas.near_misses import Misfit
from signoff.schemas.validate import parsed, restored, shown
from signoff.testing import call
from tests.support.flows import Review


class Line(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    late: bool = Field(False, serialization_alias="isLate")


class Invoice(BaseModel):
    lines: list[Line] = []


class Lossy(BaseModel):
    cents: Annotated[int, AfterValidator(lambda yuan: yuan * 100)] = 0
    rate: Annotated[float, PlainSerializer(round)] = 0
    why: str = Field("", exclude=True)
    code: SecretStr | None = None


@pytest.mark.parametrize("said", [{"cents": 5}, {"rate": 0.25}, {"why": "Late."}, {"code": "123"}])
def test_what_a_dump_would_change_comes_back_as_it_was_said(said):
    answer = json.dumps(said)
    assert restored(Lossy, shown(parsed(Lossy, answer)), answer) == Lossy(**said)


def test_a_default_that_was_filled_in_stays_the_same():
    output = shown(parsed(Invoice, answer := '{"lines": [{"late": true}]}'))
    (line,) = restored(Invoice, output, answer).lines
    assert [{"id": str(line.id), "isLate": line.late}] == output["lines"]
    assert line.late


def test_an_answer_that_did_not_give_the_output_is_ignored():
    assert restored(Lossy, {"rate": 2}, '{"rate": 7}').rate == 2


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ('Here:\n```json\n{"why": "Run ```ls```, then stop."}\n```', "Run ```ls```, then stop."),
        ('I ran ```ls```.\n```json\n{"why": "a"}\n```', "a"),
        ('It is ```{"why": "a"}``` as you see.', "a"),
        ('Sure: {"why": "a", "rate": null}.', "a"),
    ],
)
def test_the_one_object_in_an_answer_is_found(answer, expected):
    assert restored(Lossy, shown(parsed(Lossy, answer)), answer).why == expected


@pytest.mark.parametrize(
    ("kind", "answer", "words"),
    [
        (Lossy, '```\n{"cents": 1}\n```\nOr rather:\n```\n{"cents": 2}\n```', "2 blocks"),
        (Lossy, '{"result": {"cents": 1}}', "no such field"),
        (RootModel[list[float]], "[NaN]", "not a finite number"),
    ],
)
def test_an_answer_with_no_one_reading_is_sent_back(kind, answer, words):
    with pytest.raises(Misfit, match=words):
        shown(parsed(kind, answer))


async def test_a_result_is_what_the_model_said_and_its_json_is_the_dump(kit):
    kit.script('{"needs_review": true, "cents": 5}')
    run = await kit.start(Agent("a", "", output=Review), "hi")

    assert await run.result() == Review(needs_review=True, cents=5)
    assert await kit.client.run(run.id).result() == {"needsReview": True, "cents": 500}


async def test_an_object_that_a_tool_returns_directly_reads_back_through_its_aliases(kit):
    line = Line(late=True)
    kit.script(call("look"))
    agent = Agent("a", "", tools=[tool(lambda: line, name="look", return_directly=True)])
    assert await (await kit.start(agent, "hi")).result(Line) == line
