"""Markdown as a tree of elements. The page builds nodes from it, and never parses HTML."""

import re
from functools import lru_cache
from typing import Any
from unicodedata import east_asian_width

from linkify_it import LinkifyIt  # type: ignore[import-untyped]
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token
from pydantic import BaseModel

_LONGEST = 50_000
_DEEPEST = 18  # The parser drops what lies deeper than 20.
_LIVE = re.compile(r"https?://|mailto:", re.IGNORECASE)
_AFTER_A_URL = re.compile(r"[\s，。、；：！？（）「」【】“”]")
_STARS = re.compile(r"\*+")
_HEADINGS = {"h1": "h3", "h2": "h3", "h3": "h4", "h4": "h5", "h5": "h6"}  # Below the page's own.


class Element(BaseModel):
    tag: str
    attributes: dict[str, str] = {}
    children: list["Element | str"] = []


Nodes = list[Element | str]


class _TooDeep(Exception):
    pass


def _stars(state: StateInline, silent: bool) -> bool:
    """Two places where CommonMark misreads what models write."""
    if silent or not (stars := _STARS.match(state.src, state.pos, state.posMax)):
        return False
    before = state.src[stars.start() - 1] if stars.start() else " "
    after = state.src[stars.end() : stars.end() + 1] or " "
    within = (before + after).isascii() and (before + after).isalnum()
    if len(stars[0]) > 3 or (within and (len(stars[0]) == 3 or (before + after).isdigit())):
        state.pending += stars[0]  # A masked number, or a product: 138****1234, 2*3.
        state.pos = stars.end()
        return True
    emphasis.tokenize(state, silent)
    if {east_asian_width(before), east_asian_width(after)} & {"W", "F"}:
        for each in state.delimiters[-len(stars[0]) :]:  # Chinese has no spaces: **注意：**请.
            each.open, each.close = not after.isspace(), not before.isspace()
    return True


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """All are parsed, so that one that is not live leaves its words and not its source."""
        return True


class _Links(LinkifyIt):  # type: ignore[misc]
    def match_at_start(self, text: str) -> Any:
        """In Chinese, no space follows a bare URL."""
        return super().match_at_start(_AFTER_A_URL.split(text, 1)[0])


_PARSER = _Parser("gfm-like", {"html": False})
_PARSER.inline.ruler.before("emphasis", "stars", _stars)
# With fuzzy links, setup.py would be one.
_PARSER.linkify = _Links(options={"fuzzy_link": False, "fuzzy_email": False})


def render(text: str) -> Nodes:
    # Typed output is JSON, which Markdown would strip of its backslashes.
    if re.match(r'\s*\{\s*"', text):
        return [_code(text)]
    try:
        return _parsed(text) if len(text) <= _LONGEST else [Element(tag="p", children=[text])]
    except _TooDeep:
        return [Element(tag="p", children=[text])]


@lru_cache(maxsize=256)
def _parsed(text: str) -> Nodes:
    root = Element(tag="div")
    _add(_PARSER.parse(text), [root])
    return root.children


def _add(tokens: list[Token], open: list[Element]) -> None:
    for token in tokens:
        siblings = open[-1].children
        if len(open) > _DEEPEST:
            raise _TooDeep
        if token.hidden:
            continue
        if token.nesting == 1:
            open.append(_opened(token))
            siblings.append(open[-1])
        elif token.nesting == -1:
            open.pop()
        elif token.type == "inline":
            _add(token.children or [], open)
        elif leaf := _leaf(token):
            siblings.append(leaf)


def _opened(token: Token) -> Element:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    attributes = {"start": str(token.attrs["start"])} if "start" in token.attrs else {}
    if token.tag == "table":  # It may scroll, which a keyboard can do only in what has the focus.
        attributes["tabindex"] = "0"
    if style := token.attrs.get("style"):
        attributes["class"] = str(style).removeprefix("text-align:")
    return Element(tag=_HEADINGS.get(token.tag, token.tag), attributes=attributes)


def _leaf(token: Token) -> Element | str:
    match token.type:
        case "fence" | "code_block":
            return _code(token.content.removesuffix("\n"))
        case "code_inline":
            return Element(tag="code", children=[token.content])
        case "softbreak" | "hardbreak" | "hr":
            return Element(tag=token.tag)
        case "image":  # Loading it would tell another server who is reading, and what.
            source = str(token.attrs["src"])
            return _link(source, token.content or source)
    return token.content


def _link(url: str, *words: str) -> Element:
    if not _LIVE.match(url):
        return Element(tag="span", children=list(words))
    attributes = {"href": url, "title": url, "target": "_blank", "rel": "noopener noreferrer"}
    return Element(tag="a", attributes=attributes, children=list(words))


def _code(text: str) -> Element:
    code = Element(tag="code", children=[text])
    return Element(tag="pre", attributes={"tabindex": "0"}, children=[code])
