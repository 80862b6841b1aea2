"""Ranked full-text search over a folder of Markdown articles, in Chinese and English."""

import re
import sqlite3
import threading
import tomllib
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from markdown_it import MarkdownIt

from signoff import SignoffError, settings

RESULTS = 3
PASSAGE_CHARACTERS = 1500
QUERY_CHARACTERS = 2000

_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"([{_HAN}]+)|[^\W_{_HAN}]+")
_FILLER = re.compile(
    r"\b(a|an|and|are|can|do|does|for|how|i|in|is|it|me|my|of|on|s|the|to|what|you|your)\b",
    re.IGNORECASE,
)
# As much as fits, up to the end of a paragraph, or else of a sentence, or else anywhere.
_PIECE = re.compile(
    "|".join(rf".{{1,{PASSAGE_CHARACTERS}}}{end}" for end in (r"\Z", r"\n\n", r"(?<=[。.\n])", "")),
    re.DOTALL,
)
# A rule across the page is also "---", so the first line that is no comment must be a setting.
_YAML = re.compile(
    r"\s*---[ \t]*\n((?:[ \t]*(?:#.*)?\n)*+[ \t]*[\w\"'-]+ *:(?s:.*?))"
    r"\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)"
)
_TOML = re.compile(r"\s*\+\+\+[ \t]*\n(.*?)\n\+\+\+[ \t]*(?:\n|\Z)", re.DOTALL)
_LINE = re.compile(r"^(\w+):(.*)", re.MULTILINE)
_LABELS = ("title", "description", "summary", "tags", "keywords", "aliases", "categories")


@dataclass(frozen=True)
class Passage:
    source: str
    title: str
    text: str


def knowledge_folder() -> Path:
    own = settings.get("SIGNOFF_KNOWLEDGE")
    return Path(own).expanduser() if own else Path(__file__).with_name("knowledge")


class KnowledgeBase:
    """An index in memory, of the articles as they were when it was made."""

    def __init__(self, folder: Path) -> None:
        found = [each for path in _articles(folder) for each in _read(folder, path)]
        self._passages = [passage for passage, _ in found]
        if not self._passages:
            raise SignoffError(
                "desk_knowledge",
                f"There are no articles in {folder}. "
                "Point SIGNOFF_KNOWLEDGE at a folder of .md files, or unset it.",
            )
        self._lock = threading.Lock()
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        self._index.execute("CREATE VIRTUAL TABLE terms USING fts5(title, text, tokenize=porter)")
        for n, (passage, labels) in enumerate(found):
            row = (n, _indexed(f"{passage.title} {labels}"), _indexed(passage.text))
            self._index.execute("INSERT INTO terms (rowid, title, text) VALUES (?, ?, ?)", row)

    def search(self, query: str) -> list[Passage]:
        # Each term is quoted, because FTS5 has a query language of its own.
        terms = dict.fromkeys(_terms(_FILLER.sub(" ", query[:QUERY_CHARACTERS])))
        any_term = " OR ".join(f'"{term}"' for term in terms) or '""'
        with self._lock:
            rows = self._index.execute(
                "SELECT rowid FROM terms(?) ORDER BY bm25(terms, 3, 1), rowid LIMIT ?",
                (any_term, RESULTS),
            )
            return [self._passages[n] for (n,) in rows]

    def close(self) -> None:
        with self._lock:
            self._index.close()


def _terms(text: str) -> Iterator[str]:
    """Words. Chinese has no spaces between them, so each pair of characters counts as one."""
    for word in _WORD.finditer(unicodedata.normalize("NFKC", text)):
        if word[1] and len(word[1]) > 1:
            yield from map("".join, pairwise(word[1]))
        else:
            yield word[0]


def _indexed(text: str) -> str:
    """The terms, and each Chinese character alone for a query of one character."""
    return " ".join([*_terms(text), *re.findall(f"[{_HAN}]", text)])


def _articles(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in (".md", ".markdown") and path.is_file() and not hidden:
            yield path


def _read(folder: Path, path: Path) -> Iterator[tuple[Passage, str]]:
    """Each passage of an article, with the further words that find it."""
    try:
        article = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SignoffError("desk_knowledge", f"{path} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise SignoffError("desk_knowledge", f"Cannot read {path}: {error.strerror}.") from None
    front, body = _front_matter(article, path)
    labels = " ".join(front.get(name, "") for name in _LABELS)
    name = path.parent.name if path.stem.lower() in ("index", "_index") else path.stem
    for headings, section in _sections(body if body.strip() else front.get("description", "")):
        titles = [*([] if "h1" in headings else [front.get("title")]), *headings.values()]
        title = " / ".join(filter(None, titles)) or name
        for piece in _PIECE.findall(section):
            yield Passage(path.relative_to(folder).as_posix(), title, piece.strip()), labels


def _front_matter(article: str, path: Path) -> tuple[dict[str, str], str]:
    """The settings above an article, in YAML or TOML, and the rest of it."""
    if found := _YAML.match(article):
        try:
            fields = yaml.load(found[1], yaml.BaseLoader)  # To which "No" and "1.10" are text.
        except yaml.YAMLError:  # Often a title with a colon in it, and no quotes.
            fields = dict(_LINE.findall(found[1]))
    elif found := _TOML.match(article):
        try:
            fields = tomllib.loads(found[1])
        except tomllib.TOMLDecodeError as error:
            message = f"The front matter of {path} is not TOML: {error}. Correct it."
            raise SignoffError("desk_knowledge", message) from None
    if not found or not isinstance(fields, dict):
        return {}, article
    return {name.lower(): _words(value) for name, value in fields.items()}, article[found.end() :]


def _words(value: Any) -> str:
    return " ".join(map(_words, value) if isinstance(value, list) else str(value).split())


def _sections(article: str) -> Iterator[tuple[dict[str, str], str]]:
    """Each stretch of text between headings, with the headings that it stands under."""
    lines = [line.rstrip() for line in article.split("\n")]
    headings: dict[str, str] = {}
    start = 0
    for token, words in pairwise(MarkdownIt().parse(article)):
        if token.type == "heading_open" and token.map:
            yield headings, "\n".join(lines[start : token.map[0]]).strip()
            headings = {tag: text for tag, text in headings.items() if tag < token.tag}
            headings[token.tag] = words.content
            start = token.map[1]
    yield headings, "\n".join(lines[start:]).strip()
