"""The README and the docs: every Python block runs, and every relative link leads somewhere.

A page's blocks share a namespace, and may use `await` at the top level. They find a Temporal
server, a model that answers "Done.", and the README's agent as the module `shop`. Functions named
`test_` are then called, with a `kit` if they take one. A page's first TOML block is `rules.toml`.
"""

import ast
import inspect
import re
import sys
from datetime import date
from functools import cache
from types import ModuleType
from typing import Literal
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from signoff import SignoffError, tool
from signoff.core.rules import file
from signoff.gate.facts import declaration
from signoff.testing import Kit, ScriptedModel
from tests.support.processes import REPO

README = REPO / "README.md"
PAGES = [README, REPO / "CHANGELOG.md", *sorted((REPO / "docs").rglob("*.md"))]


def name_of(page):
    return str(page.relative_to(REPO))


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    found = tokens(page)
    titles = [found[n + 1].content for n, each in enumerate(found) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def rules_in(page):
    return [each.content for each in tokens(page) if each.type == "fence" and each.info == "toml"]


async def run_as_module(page, name, monkeypatch):
    module = ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)
    for block in tokens(page):
        if block.type == "fence" and block.info == "python":
            source = "\n" * (block.map[0] + 1) + block.content  # A traceback names the page's line.
            code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(running := eval(code, vars(module))):
                await running
    return module


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=name_of
)
async def test_a_pages_python_runs(page, temporal, signoff_temporal_address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in rules_in(page)[:1]:
        (tmp_path / "rules.toml").write_text(text)
    monkeypatch.setenv("TEMPORAL_ADDRESS", signoff_temporal_address)
    monkeypatch.setenv("SIGNOFF_TASK_QUEUE", name_of(page))
    with ScriptedModel(lambda request: "Done.") as scripted:
        monkeypatch.setenv("SIGNOFF_MODEL", scripted.model.name)
        monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
        await run_as_module(README, "shop", monkeypatch)
        module = await run_as_module(page, "page", monkeypatch)

    for name, test in list(vars(module).items()):
        if name.startswith("test_") and inspect.signature(test).parameters:
            async with Kit.open(temporal, f"sqlite:///{tmp_path / name}.db") as kit:
                await test(kit)
        elif name.startswith("test_"):
            await test()


@pytest.mark.parametrize("page", [*filter(rules_in, PAGES)], ids=name_of)
def test_a_pages_rules_can_be_read(page):
    assert all(file.parse(text).all for text in rules_in(page))


def test_the_reference_is_right_about_what_an_expression_refuses():
    @tool
    def pay(amount: int, currency: Literal["EUR", "USD"], code: str, due: date) -> None: ...

    def check(when):
        rules = file.parse(f'[[rule]]\nname = "a"\nthen = "ask"\nwhen = "{when}"')
        file.check(rules, [file.Hosted("pay", True, ("shop",), declaration(pay).arguments)])

    table = (REPO / "docs/reference/rules.md").read_text().partition("| Refused |")[2]
    rows = re.findall(r"(?m)^\| `(.+?)` \|.+\| `(.+)` \|$", table.partition("\n\n")[0])
    assert rows
    for refused, remedy in rows:
        check(remedy)
        with pytest.raises(SignoffError, match="in `when`"):
            check(refused)


def test_every_relative_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for token in (child for block in tokens(page) for child in block.children or ()):
            link = urlsplit(unquote(token.attrs.get("href") or token.attrs.get("src") or ""))
            target = page.parent / link.path if link.path else page
            if link.scheme:
                continue
            if not target.exists() or (link.fragment and link.fragment not in anchors(target)):
                broken.append(f"{name_of(page)}: {link.geturl()}")
    assert broken == []
