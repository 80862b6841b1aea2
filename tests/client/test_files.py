"""Files that a user attaches or a tool returns."""

import base64
import json
from itertools import count

import pytest
from pydantic import BaseModel

from signoff import Agent, Blocked, File, RunFailed, SignoffError, tool
from signoff.define.files import MAX_FILE_BYTES, attachments
from signoff.gate.result_json import result_of
from signoff.middleware import Middleware
from signoff.testing import call
from tests.support import events_of, on_both_stores
from tests.support.gateways import failure
from tests.support.samples import PDF, PNG


@tool(read_only=True)
def look(ctx) -> list[str]:
    return [f"{file.name} {file.media_type} {len(file.data)}" for file in ctx.files]


@tool(read_only=True)
def chart() -> dict:
    return {"chart": File(PNG, name="chart.png"), "data": File(b"<script>", "text/html", "a.html")}


AGENT = Agent("a", "", tools=[look, chart])
IMAGE = {
    "type": "image_url",
    "image_url": {"url": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"},
}


def looking(request):
    last = request["messages"][-1]
    return last["content"] if last["role"] == "tool" else call("look")


@on_both_stores
async def test_the_model_sees_attachments_and_a_later_runs_tool_reads_them(kit, tmp_path, temporal):
    (photo := tmp_path / "照片.jpg").write_bytes(PNG)
    model = kit.script(looking)
    first = await kit.start(AGENT, "", files=[photo, File(PDF, name="a.pdf")], session="s")
    both = [f"照片.jpg image/png {len(PNG)}", f"a.pdf application/pdf {len(PDF)}"]

    assert json.loads(await first.result()) == both
    image, document = model.requests[0]["messages"][0]["content"]
    assert (image, document["file"]["filename"]) == (IMAGE, "a.pdf")
    assert [file.data for file in await first.files()] == [PNG, PDF]
    assert json.loads(await (await kit.start(AGENT, "again", session="s")).result()) == both
    assert await (await kit.start(AGENT, "another")).result() == "[]"
    history = await temporal.get_workflow_handle(first.id).fetch_history()
    assert not any(b"base64" in event.SerializeToString() for event in history.events)


async def test_a_file_inside_a_message_is_a_file_too(kit):
    kit.script(looking)
    run = await kit.start(AGENT, [{"role": "user", "content": [IMAGE]}])
    assert json.loads(await run.result()) == [f"file.png image/png {len(PNG)}"]


async def test_a_refused_messages_files_reach_no_later_run(kit):
    class NoFiles(Middleware):
        async def before_run(self, ctx, input):
            if ctx.files:
                raise Blocked("No files.")

    kit.script(looking)
    await kit.host(AGENT, middleware=[NoFiles()])
    with pytest.raises(RunFailed, match="No files"):
        await (await kit.start(AGENT, "hi", files=[File(PNG)], session="s")).result()
    assert await (await kit.start(AGENT, "hi", session="s")).result() == "[]"


async def test_a_run_that_had_no_worker_keeps_its_files_when_continued(kit):
    model = kit.script("Seen.")
    run = await kit.client.start("a", "hi", files=[File(PNG)])
    await kit.host(Agent("other", ""))
    with pytest.raises(RunFailed):
        await run.result()
    await kit.host(AGENT)

    assert await (await kit.client.continue_run(run.id)).result() == "Seen."
    assert model.requests[0]["messages"][0]["content"] == [{"type": "text", "text": "hi"}, IMAGE]


async def test_a_tools_image_reaches_the_model_and_no_file_is_served_as_a_page(kit, web):
    model = kit.script(call("chart"), "Done.")
    run = await kit.start(AGENT, "hi", user="ann")
    [finished] = await events_of(run, "tool_finished")
    sent = [m["content"] for m in model.requests[-1]["messages"]]

    assert [part for each in sent if isinstance(each, list) for part in each].count(IMAGE) == 1
    assert "a.html" in finished.result
    ann = await web.login("ann")
    page = await ann.get(f"/api/runs/{run.id}/files/{finished.files[1].id}")
    assert (page.content, page.headers["content-type"]) == (b"<script>", "application/octet-stream")
    assert page.headers["content-disposition"].startswith("attachment;")
    assert page.headers["x-content-type-options"] == "nosniff"


async def test_a_file_is_found_inside_a_model_and_too_many_are_refused():
    class Report(BaseModel):
        pages: list[File]

    result = result_of(Report(pages=[File(PDF, name="a.pdf")]))
    assert result.output == {
        "pages": [{"file": "a.pdf", "media_type": "application/pdf", "size": 15}]
    }
    assert [file.data for file in result.files] == [PDF]
    endless = result_of((File(PNG, name=f"{n}.png") for n in count()), wrote=False)
    assert (endless.output["kind"], endless.files) == ("result_too_large", ())


async def test_an_upload_is_served_to_its_owner_alone_until_it_is_erased(kit, web):
    kit.script(looking)
    await kit.host(AGENT)
    ann, bob = await web.login("ann"), await web.login("bob", approver=True)
    large = PNG + bytes(2_000_000)
    form = {"agent": "a", "input": "one\r\ntwo", "values": '{"n": 1}'}
    response = await ann.post("/api/runs", data=form, files={"files": ("发票 1.png", large)})
    [started] = await events_of(kit.client.run(response.json()["run"]), "run_started")
    url = f"/api/runs/{started.run}/files/{started.files[0].id}"

    assert (started.input, started.files[0].name) == ("one\ntwo", "发票 1.png")
    assert (await ann.get(url)).content == large
    assert failure(await bob.get(url)) == (404, "unknown_run")
    assert failure(await ann.get(f"{url}%00")) == (404, "unknown_file")
    await kit.client.erase("ann")
    assert await kit.client.run(started.run).files() == []


async def test_the_gateway_refuses_what_is_no_image_and_any_url(web):
    ann = await web.login("ann")
    form = {"agent": "a", "input": "hi"}
    for content, expected in [
        (b"<svg onload=alert(1)>", (422, "invalid_file")),
        (PNG + bytes(MAX_FILE_BYTES), (413, "file_too_large")),
        (PNG + bytes(MAX_FILE_BYTES + 2_000_000), (413, "body_too_large")),
    ]:
        sent = await ann.post("/api/runs", data=form, files={"files": ("a.png", content)})
        assert failure(sent) == expected
    remote = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}
    sent = await ann.post(
        "/api/runs", json=form | {"input": [{"role": "user", "content": [remote]}]}
    )
    assert failure(sent) == (422, "invalid_input")
    assert (await ann.get("/api/runs")).json() == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["missing.png"], "No such file"),
        (["/"], "Is a directory"),
        (["/dev/zero"], "20 MB"),
        ([File(b"", name="a.png")], "a.png is empty"),
        ([File(b"a,b", "image/png", "a.csv")], "a.csv is not an image or a PDF"),
        ([File(PNG)] * 51, "51 files"),
    ],
)
def test_a_file_that_cannot_be_attached_says_why(given, words):
    with pytest.raises(SignoffError, match=words):
        attachments(given)
