"""An answer with files, over HTTP and beside AG-UI."""

import json
from urllib.parse import quote

from signoff import Agent, Blocked, ToolContext, ask_user, tool
from signoff.middleware import Middleware
from signoff.testing import call
from tests.support import events_of
from tests.support.gateways import failure
from tests.support.samples import PDF, PNG
from tests.web.test_ag_ui import body, cancelled, interrupts, post, resolved, said, text


class NoPdfs(Middleware):
    async def before_run(self, ctx, input):
        if any(file.media_type == "application/pdf" for file in ctx.files):
            raise Blocked("No PDFs.")


@tool(read_only=True)
def attached(ctx: ToolContext) -> str:
    return " ".join(file.name for file in ctx.files)


@tool
def wire() -> str:
    raise ConnectionError


def answer(http, request, name, data, **fields):
    url = f"/api/requests/{quote(request, safe='')}/answer"
    return http.post(url, data=fields, files={"files": (name, data)})


async def test_a_sub_agent_gets_the_file_and_a_refused_one_reaches_nobody(kit, web):
    helper = Agent("helper", "", description="Asks.", tools=[ask_user, attached])
    model = kit.script(call("ask_user", question="Which?"), call("attached"), "Ok.", agent="helper")
    kit.script(call("helper", task="Ask."), "Done.")
    run = await kit.start(Agent("a", "", tools=[helper], middleware=[NoPdfs()]), "hi", user="ann")
    ann, request = await web.login("ann"), (await kit.request(run)).request

    assert failure(await answer(ann, request, "a.png", b"MZ")) == (422, "invalid_file")
    assert failure(await answer(ann, request, "a.pdf", PDF)) == (422, "blocked")
    assert (await answer(await web.login("eve"), request, "eve.png", PNG)).status_code == 404
    assert (await answer(ann, request, "b.png", PNG, text="This")).json()["status"] == "accepted"
    assert failure(await answer(ann, request, "c.png", PNG)) == (409, "request_closed")

    assert await run.result() == "Done."
    assert [each.result for each in await events_of(run, "tool_finished")] == [
        "This",
        "b.png",
        "Ok.",
    ]
    told = json.dumps(model.requests[-1]["messages"])
    assert (told.count("data:image/png"), told.count("data:application/pdf")) == (1, 0)


async def test_the_result_of_a_call_in_doubt_takes_no_file(kit, web):
    request = await kit.request(await kit.call(Agent("a", "", tools=[wire]), "wire", user="ann"))
    bob = await web.login("bob", approver=True)
    assert failure(await answer(bob, request.request, "a.png", PNG)) == (409, "wrong_kind")


async def test_a_front_end_answers_with_a_form_and_no_answer_counts_without_its_image(kit, web):
    model = kit.script(call("ask_user", question="Which?"), "Thanks.")
    await kit.host(Agent("desk", "", tools=[ask_user]))
    ann = await web.login("ann")
    [asked] = interrupts(await post(ann))

    image = {"type": "image", "source": {"type": "data", "value": "", "mimeType": "image/png"}}
    both = body([said(), said([image], "m2")], resume=[resolved(asked, text="This")])
    assert failure(await ann.post("/api/ag-ui/desk", json=both)) == (422, "invalid_input")
    (await answer(ann, asked["id"], "a.png", PNG)).raise_for_status()

    assert text(await post(ann, resume=[cancelled(asked)])) == "Thanks."
    assert "data:image/png" in json.dumps(model.requests[-1]["messages"])
