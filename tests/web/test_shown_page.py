"""What is shown is what runs: arguments on the page, in a real Chromium."""

import json
import sys
import unicodedata
from typing import Any

from playwright.async_api import expect
from pydantic import SecretStr

from signoff import Agent, Approval, tool
from signoff.testing import call
from signoff.text import inert, isolated
from tests.web import test_page
from tests.web.test_page import button, go, host
from tests.web.test_rules_page import PHONE, assert_sound

tab, pytestmark = test_page.tab, test_page.pytestmark

ALI, OMAR = "علي", "عمر"
SCOTLAND = "🏴" + "".join(chr(0xE0000 + ord(c)) for c in "gbsct\x7f")
ORDINARY = [
    "می\u200cخواهم کتاب\u200cها",
    "क्\u200dष क्\u200cष র\u200d্য ශ්\u200dරී",
    f"👩🏽\u200d💻 👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 🩷 {SCOTLAND}",
    "山田\u3000太郎 e\u0301\ta\nb",
]
SPELT = {
    **{text: text for text in ORDINARY},
    "DE\u2060\xad\u200c\u200d\u3164\ufe0f89": r"DE\u2060\u00ad\u200c\u200d\u3164\ufe0f89",
    "rm\xa0-rf\u3000/\u2800": r"rm\u00a0-rf\u3000/\u2800",
    "🏴\U000e0041\U000e007f": r"🏴\udb40\udc41\udb40\udc7f",
    "❤\ufe0f\ufe0f\u200d 1\ufe0f": "❤\ufe0f" + r"\ufe0f\u200d 1\ufe0f",
    "ب\u200c\u200cب ا\u200cب": r"ب\u200c\u200cب ا\u200cب",
    "a\r\nb\rc": "a\nb\\u000dc",
}
# Each isolate is in brackets: «» reads leftwards, () rightwards, and [] as its first letter does.
ISOLATED = [
    (f"Pay {ALI} 100 200", None, f"Pay [{ALI}] 100 200"),
    (f"VALUES ('{ALI} {OMAR}', ١٠ ٢٠)", None, f"VALUES ('[{ALI} {OMAR}]', [١٠] [٢٠])"),
    (f"{ALI} {OMAR} 5", {"a": ALI, "b": [OMAR]}, f"[{ALI}] [{OMAR}] 5"),
    (f"پرداخت 12 34 به {ALI}\nok", {"to": ALI}, f"«پرداخت (12 34) به {ALI}»\nok"),
]


async def test_the_page_and_python_spell_and_isolate_alike(tab):
    page = await tab("bob", approver=True)

    async def run(script, given=None):
        module = "const { visible, isolated } = await import('./static/legible.js')"
        return await page.evaluate(f"async (given) => {{ {module}; return {script} }}", given)

    assert await run("given.map((text) => visible(text))", list(SPELT)) == list(SPELT.values())
    assert list(map(inert, SPELT)) == list(SPELT.values())

    changed = f"""[...Array({sys.maxunicode + 1}).keys()].filter((code) => {{
        const text = `a${{String.fromCodePoint(code)}}b`;
        return visible(text) !== text }}).join()"""
    by_properties = set(map(int, (await run(changed)).split(",")))
    # Most of these planes are unassigned or private.
    codes = [*range(0x20000), *range(0xE0000, 0xE1100), 0xF0000]
    differ = [c for c in codes if (inert(f"a{chr(c)}b") != f"a{chr(c)}b") != (c in by_properties)]
    assert [f"{c:x} {unicodedata.name(chr(c), '')}" for c in differ] == []

    marks = {"rtl": "\u2067", "ltr": "\u2066", "auto": "\u2068"}
    wrap = "(dir, ...parts) => given[2][dir] + parts.flat(9).join('') + '\\u2069'"
    for text, values, expected in ISOLATED:
        marked = isolated(text, values)
        script = f"isolated(given[0], {wrap}, given[1]).flat(9).join('')"
        assert await run(script, [text, values, marks]) == marked
        opened, drawn = [], ""
        for each in marked:
            if pair := {"\u2067": "«»", "\u2066": "()", "\u2068": "[]"}.get(each):
                opened.append(pair[1])
            drawn += pair[0] if pair else opened.pop() if each == "\u2069" else each
        assert drawn == expected


def agent_of(function, **policy):
    return Agent("a", "Help.", tools=[tool(approval=Approval(**policy))(function)])


async def opened(kit, tab, agent, arguments, user="ann", **options):
    await host(kit, call(agent.tools[0].name, **arguments), "Done.", agent=agent)
    run = await kit.client.start("a", "Go", user=user)
    bob = await tab("bob", approver=True, **options)
    await go(bob, f"inbox/{(await kit.request(run)).request}")
    await expect(bob.locator(".arguments")).to_be_visible()
    return run, bob


LEFT_EDGES = """(element, words) => words.map((word) => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (!texts.nextNode().data.includes(word));
    const [range, at] = [new Range(), texts.currentNode.data.indexOf(word)];
    range.setStart(texts.currentNode, at);
    range.setEnd(texts.currentNode, at + word.length);
    return range.getBoundingClientRect().left;
})"""


async def test_no_value_hides_a_character_or_moves_its_neighbours(kit, tab):
    def pay(payer: str, payee: str, amount: int, sql: str, more: dict[str, str]) -> str:
        return "paid"

    agent = agent_of(pay, summary="{payer} {payee} {amount} 77")
    arguments = {"payer": ALI, "payee": OMAR, "amount": 15, "sql": f"VALUES ('{ALI}', 31, 42)"}
    arguments["more"] = {"i\u2060ban": "DE\xad89"}
    _, bob = await opened(kit, tab, agent, arguments, user="a\u3164nn")

    for part, words in [
        (".request .summary", [ALI, OMAR, "15", "77"]),
        (".entry .title", [ALI, OMAR, "15", "77"]),
        (".arguments dd:has-text('VALUES')", [ALI, "31", "42"]),
    ]:
        edges = await bob.locator(part).evaluate(LEFT_EDGES, words)
        assert edges == sorted(edges), part
    await expect(bob.locator(".members")).to_contain_text(r"i\u2060banDE\u00ad89")
    await bob.get_by_label("Comment", exact=True).fill("N\u202eo")
    await button(bob, "Deny").click()
    await expect(bob.locator(".sheet > .request .verdict")).to_have_text(r"N\u202eo")
    assert not set(await bob.locator("body").text_content()) & set("\u3164\u202e\u2060\xad")


async def test_an_edit_changes_only_what_was_touched(kit, tab):
    got = []

    def save(crlf: str, odd: str, nested: Any, alone: Any, key: SecretStr, text: str) -> str:
        got.append([crlf, odd, nested, alone, key.get_secret_value(), text])
        return "saved"

    arguments = {
        "crlf": "a\r\nb\r\n",
        "odd": "a\r\nb\nc\r\u202e\\u202e\U000e0041",
        "nested": {"n": 1, "rate": 1.0, "id": 2**70 + 1, "s": "x\r\n\u202e"},
        "alone": {"2": [1.0, -0.0, 1e-07], "1": "\r\n"},
        "key": "hunter2",
        "text": " a\r\n",
    }
    run, bob = await opened(kit, tab, agent_of(save), arguments)
    await button(bob, "Edit").click()
    for name, old, new in [("crlf", "b", "b\nB"), ("odd", "b", "B"), ("nested", "1,", "2,")]:
        field = bob.get_by_label(name, exact=True)
        text = await field.input_value()
        assert "\u202e" not in text
        await field.fill(text.replace(old, new, 1))
    await assert_sound(bob)
    await button(bob, "Approve as edited").click()
    await run.result()

    arguments |= {"crlf": "a\r\nb\r\nB\r\n", "odd": arguments["odd"].replace("b", "B")}
    arguments["nested"]["n"] = 2
    assert json.dumps(got) == json.dumps([list(arguments.values())])


async def test_long_arguments_scroll_as_a_diff_and_a_table_and_each_value_has_its_note(kit, tab):
    def change(old_text: str, new_text: str, items: list[Any], edits: list[Any]) -> str:
        return "changed"

    old = "".join(f"line {n}\n" for n in range(300))
    arguments = {
        "old_text": old,
        "new_text": old.replace("line 150\n", "line 150\r\n"),
        "items": [{"sku": f"A{n}", "price": 1.0} for n in range(200)] + [{"to": {"iban": "X"}}],
        "edits": [{"oldText": "a\nb", "newText": "a\nc"}],
    }
    _, bob = await opened(kit, tab, agent_of(change, summary="Write {new_text}"), arguments)

    await expect(bob.locator(".changes del")).to_have_text(["line 150", "b"])
    await expect(bob.locator(".changes ins")).to_have_text([r"line 150\r", "c"])
    await expect(bob.locator(".changes span[data-mark]")).to_have_count(300)
    await expect(bob.locator(".arguments tbody tr")).to_have_count(201)
    await expect(bob.locator("tr:nth-child(200) .value")).to_have_text(["A199", "1.0"])
    assert (await bob.locator(".request").bounding_box())["height"] < 2000
    await bob.set_viewport_size(PHONE)
    await assert_sound(bob)

    paths = await bob.evaluate(
        """async (given) => {
            const [{ argumentList }, paths] = [await import('./static/arguments.js'), []];
            argumentList({ arguments: given, path: [] }, false, (path) => void paths.push(path));
            return paths }""",
        arguments | {"items": arguments["items"][-2:]},
    )
    items = ["items.0.sku", "items.0.price", "items.1.to.iban"]
    assert paths == ["old_text", "new_text", *items, "edits.0.oldText", "edits.0.newText"]


async def test_a_bulk_approval_signs_only_what_it_showed_and_nobody_wrote_about(kit, tab):
    ran = []

    def query(sql: str) -> str:
        ran.append(sql)
        return "done"

    def model(request):
        first, last = request["messages"][1], request["messages"][-1]
        return call("query", sql=first["content"]) if first is last else "I see."

    await host(kit, model, agent=agent_of(query, summary="Run a query"))
    whole, long = f"SELECT {'a, ' * 180}; DROP TABLE t", f"SELECT 1{chr(10) * 50}; DROP TABLE u"
    runs = {}
    for sql in (whole, long, "before", "during"):
        runs[sql] = await kit.client.start("a", sql, user="ann")
        await kit.request(runs[sql])
    bob = await tab("bob", approver=True)
    await expect(bob.locator(".entry")).to_have_count(4)
    await runs["before"].send("Don't!")
    await bob.get_by_label("Select all shown").check()

    await button(bob, "Deny 4").click()
    colour = "button => getComputedStyle(button).backgroundColor"
    assert await button(bob, "Deny").evaluate(colour) == "rgb(179, 38, 30)"
    await bob.keyboard.press("Escape")
    await button(bob, "Approve 4").click()
    await expect(bob.locator("dialog .value")).to_have_text([whole, "during"])
    await expect(bob.locator("dialog .notice li")).to_contain_text(["too long", "has written"])
    await assert_sound(bob)
    await runs["during"].send("Wait, don't.")
    await button(bob, "Approve").click()

    await expect(bob.locator(".several")).to_contain_text("Sent 1 of 4.")
    await expect(bob.locator(".several li")).to_contain_text(["written", "too long", "written"])
    await runs[whole].result()
    assert (ran, len(await kit.client.pending())) == ([whole], 3)


async def test_a_large_request_is_cut_in_the_inbox_and_signed_only_where_it_is_whole(kit, tab):
    @tool(approval=True)
    def file(account: int, text: str):
        return "Filed."

    agent, whole = Agent("a", "", tools=[file]), f"start {'x' * 40_000} end"
    large = await kit.call(agent, "file", {"account": 2**63 - 1, "text": whole})
    opened = await kit.request(large)
    await kit.request(small := await kit.call(agent, "file", {"account": 1, "text": "Short."}))
    page = await tab("bob", approver=True, auditor=True)
    await go(page, "inbox")
    await page.get_by_label("Select all shown").check()
    await button(page, "Approve 2").click()
    await expect(page.locator("dialog ol.chosen > li")).to_have_count(1)
    await expect(page.locator("dialog")).to_contain_text("It is too long to read here.")
    await button(page.locator("dialog"), "Approve").click()
    await small.result()

    await go(page, f"inbox/{opened.request}")
    await expect(page.locator(".request .arguments .value")).to_have_text([str(2**63 - 1), whole])
    await button(page, "Approve").click()
    await large.result()
    await go(page, f"runs/{large.id}")
    ran = json.dumps(opened.arguments)
    await expect(page.locator(".timeline .tool pre")).to_have_text(f"{ran}\nFiled.")
