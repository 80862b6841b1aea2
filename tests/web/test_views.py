"""What the gateway tells the page, without a browser."""

import json
import re
import time
from pathlib import Path

import pytest

from signoff import Agent, AllOf, Approval, Blocked, File, Group, tool
from signoff.client.views import markdown
from signoff.middleware import Middleware
from signoff.testing import call
from signoff.web import app
from tests.support import events_of, on_both_stores
from tests.support.gateways import failure
from tests.support.samples import PNG


def outline(nodes):
    return "".join(
        node
        if isinstance(node, str)
        else f"{node.tag}{node.attributes.get('href', node.attributes.get('start', ''))}"
        f"[{outline(node.children)}]"
        for node in nodes
    )


MARKDOWN = {
    "**a** *b* ~~c~~ `*d*` __e__": "p[strong[a] em[b] s[c] code[*d*] strong[e]]",
    "退款**680 元**。**注意：**请等待": "p[退款strong[680 元]。strong[注意：]请等待]",
    r"order_id_2, 2 * 3 * 4, 2*3*4, \*x\*": "p[order_id_2, 2 * 3 * 4, 2*3*4, *x*]",
    "138****1234 or 139****5678": "p[138****1234 or 139****5678]",
    "# T\na\nb\n\n---\n> q": "h3[T]p[abr[]b]hr[]blockquote[p[q]]",
    "- a\n  - b\n- c": "ul[li[aul[li[b]]]li[c]]",
    "3. a\n\n4. b": "ol3[li[p[a]]li[p[b]]]",
    "```py\n# <b>\n\nunclosed": "pre[code[# <b>\n\nunclosed]]",
    "a|b\n-|-\n1|2": "table[thead[tr[th[a]th[b]]]tbody[tr[td[1]td[2]]]]",
    "见 https://a.test/x。 setup.py": "p[见 ahttps://a.test/x[https://a.test/x]。 setup.py]",
    '[t](https://a.test/a_(b) "title")': "p[ahttps://a.test/a_(b)[t]]",
    "[t](https://a.test/退)": "p[ahttps://a.test/%E9%80%80[t]]",
    "![i](https://a.test/i.png)": "p[ahttps://a.test/i.png[i]]",
    "[a](javascript:alert(1))[b](data:,x)[c](//a.test)[d](#x)": "p[span[a]span[b]span[c]span[d]]",
    "<b onclick=x>a</b> &amp;": "p[<b onclick=x>a</b> &]",
    r'{"path": "a\\_b_"}': r'pre[code[{"path": "a\\_b_"}]]',
}


def test_markdown_is_a_tree_in_which_only_safe_links_are_live():
    assert {text: outline(markdown.render(text)) for text in MARKDOWN} == MARKDOWN
    for mark in (">", "- ", "[", "**a ", "`", "|\n-|\n", " ", "# \n", "1.\n", "\u2028# "):
        for times in (500, 60_000):
            assert "end" in outline(markdown.render(mark * times + "\n\nend"))


def test_every_phrase_of_the_page_is_in_chinese_with_the_same_blanks():
    static = Path(app.__file__).with_name("static")
    text = r"""(?:"([^"]*)"|'([^']*)'|(\w+))"""
    source = "".join(path.read_text() for path in static.glob("*.js"))
    used = {a or b for a, b, _ in re.findall(rf"\bt\(\s*{text}", source)} - {""}
    zh = (static / "chinese.js").read_text()
    pairs = re.findall(rf"^  {text}:\s+{text},$", zh, re.M)
    chinese = {"".join(pair[:3]): "".join(pair[3:]) for pair in pairs}

    assert used == set(chinese)
    for phrase, translated in chinese.items():
        assert set(re.findall(r"\{\w+\}", phrase)) == set(re.findall(r"\{\w+\}", translated))


@tool(approval=True)
def pay(note: str = "") -> str:
    return "paid"


@tool(approval=Approval(approvers=AllOf(Group("finance"), Group("cfo")), timeout=7200))
def wire(note: str = "") -> str:
    return "wired"


@tool(approval=Approval(timeout=0.5))
def hurry() -> str:
    return "too late"


@on_both_stores
async def test_an_inbox_counts_only_what_waits_for_its_reader(kit, web):
    agent = Agent("a", "", tools=[pay, wire])
    kit.script(call("pay", note="100% 键盘\0"))
    await kit.client.set_person("fay", groups=["finance"])
    asked = [await kit.request(await kit.start(agent, "hi", user="ann"))]
    for name, user in [("pay", "FAY"), ("wire", "ann"), ("wire", "eve")]:
        asked.append(await kit.request(await kit.call(agent, name, {}, user=user)))
    fay, audrey = await web.login("fay", True), await web.login("audrey", auditor=True)
    before = (await fay.get("/api/views/changes")).json()
    await kit.client.approve(asked[3].request, by="fay")

    async def inbox(person, **params):
        shown = (await person.get("/api/views/inbox", params=params)).raise_for_status().json()
        places = [[each.request for each in asked].index(c["request"]) for c in shown["cards"]]
        return places, shown["matching"], shown["total"]

    assert await inbox(fay) == ([0, 2], 2, 2)
    assert await inbox(fay, order="deadline", limit=1) == ([2], 2, 2)
    assert await inbox(fay, search="键盘 ANN") == await inbox(fay, search="%") == ([0], 1, 2)
    assert await inbox(fay, tool="wire", kind="outcome") == ([], 0, 2)
    assert await inbox(audrey, order="newest") == ([3, 2, 1, 0], 4, 4)
    assert (await fay.get("/api/views/changes")).json()["lists"] != before["lists"]

    await kit.client.deny(asked[1].request, by="bob")
    overview = (await audrey.get("/api/views/overview?days=2&timezone=Asia/Shanghai")).json()
    assert overview["ages"] == [3, 0, 0, 0, 0]
    [paying] = overview["tools"]
    assert paying.pop("median") == paying.pop("slowest") > 0
    assert paying == {"tool": "pay", "approved": 0, "denied": 1, "expired": 0}
    assert [sum(day[name] for day in overview["days"]) for name in ("runs", "unpriced")] == [4, 1]
    chat = await audrey.get(f"/api/views/requests/{asked[0].request}")
    assert chat.json()["call"]["status"] == "waiting"


@tool
def lose() -> str:
    raise ConnectionError("The line went dead.")


async def test_a_call_in_doubt_shows_to_staff_without_the_command_lines_advice(kit, web):
    doubt = await kit.request(await kit.call(Agent("a", "", tools=[lose]), "lose", {}, user="ann"))
    ann, audrey = await web.login("ann"), await web.login("audrey", auditor=True)

    overview = (await audrey.get("/api/views/overview")).raise_for_status().json()
    [card] = overview["doubts"]
    assert (overview["waiting"], overview["in_doubt"], card["request"]) == (1, 1, doubt.request)
    assert card["summary"].startswith("The tool raised")
    assert "Approve runs it" in doubt.summary and "Approve runs it" not in card["summary"]
    hers = (await ann.get(f"/api/views/requests/{doubt.request}")).json()
    assert hers["card"]["summary"] == ""


class NoSecrets(Middleware):
    async def before_run(self, ctx, messages):
        if "secret" in json.dumps(messages):
            raise Blocked("Don't send secrets.")


async def test_an_approver_sees_real_statuses_and_nothing_refused_or_later(kit, web):
    agent = Agent("a", "", tools=[pay, hurry], middleware=[NoSecrets()])
    kit.script(call("hurry"), call("pay"), "Sorry.", call("pay"), "Paid.", "Bye.")
    who = {"user": "ann", "session": "s"}
    first = await kit.start(agent, "one", **who)
    await kit.request(first)
    await kit.client.deny((await kit.request(first)).request, by="cy")
    await first.result()
    hidden = [await kit.start(agent, "a secret", files=[File(PNG, "a.png")], **who)]
    await events_of(hidden[0])
    asked = await kit.request(run := await kit.start(agent, "two", **who))
    await kit.client.approve(asked.request, by="cy")
    await run.result()
    hidden.append(await kit.start(agent, "later", files=[File(PNG, "a.png")], **who))
    await hidden[1].result()

    bob, url = await web.login("bob", True), f"/api/views/requests/{asked.request}"
    entries = [each for run in (await bob.get(url)).json()["runs"] for each in run["entries"]]
    assert [each["text"] for each in entries if "text" in each] == ["one", "two"]
    statuses = [made["status"] for each in entries for made in each.get("calls", ())]
    assert statuses == ["expired", "denied", "ok"]
    for run in hidden:
        file = await bob.get(f"{url}/runs/{run.id}/files/{File(PNG, 'a.png').id}")
        assert failure(file) == (404, "unknown_run")


async def test_a_timeline_has_each_attempt_and_a_customer_gets_no_internals(kit, web):
    def slow_failure(request):
        time.sleep(0.2)
        return {"status": next(statuses)}

    statuses = iter([500, 401])
    kit.script(slow_failure)
    run = await kit.start(Agent("a", ""), "hi", user="ann", session="s")
    [finished] = await events_of(run, "run_finished")
    ann, audrey = await web.login("ann"), await web.login("audrey", auditor=True)

    seen = (await audrey.get(f"/api/views/runs/{run.id}")).json()
    assert [step["status"] for step in seen["steps"]] == ["failed", "failed"]
    assert all(step["end"] > step["start"] and step["reason"] for step in seen["steps"])
    assert seen["error"]["message"] == finished.error.message
    for url in (f"runs/{run.id}", "chats/s"):
        told = (await ann.get(f"/api/views/{url}")).raise_for_status().text
        assert "model_failed" in told
        assert "127.0.0.1" not in told and "HTTP" not in told


@pytest.mark.parametrize(("hosted", "status"), [(False, 200), (True, 404)])
async def test_an_agent_that_none_hosts_is_refused_once_a_worker_has_said_what_it_hosts(
    kit, web, hosted, status
):
    if hosted:
        kit.script("Hello.")
        await kit.host(Agent("desk", ""))
    ann = await web.login("ann")
    assert (
        await ann.post("/api/runs", json={"agent": "never-hosted", "input": "hi"})
    ).status_code == status
