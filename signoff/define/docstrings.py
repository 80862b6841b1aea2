"""Splitting a docstring into what it says of each parameter, and the rest.

Docstring libraries drop what they don't recognise, such as a warning below `Args:`. Here a line
leaves the description only to join a parameter, so the model misses nothing.
"""

import inspect
import re
import textwrap
from collections.abc import Collection

_PARAMETERS = (
    r"(?:(?:keyword|other) )?(?:args?|arguments?|param(?:eter)?s?|kwargs|inputs?|参数(?:说明)?)"
)
_HEADING = re.compile(rf"[#* ]*{_PARAMETERS}\**\s*(?:[:：]\**\s*(?P<rest>.*))?", re.IGNORECASE)
_UNDERLINE = re.compile(r"-{3,}|={3,}")
_TYPE = r"[(（](?P<type>.*?)[)）]"
_GOOGLE = re.compile(
    rf"(?:[-*] +)?[`*]*(?P<names>\w+)[`*]*\s*(?:{_TYPE})?\s*(?:[:：]|--?\s)(?P<text>.*)"
)
_NUMPY = re.compile(r"(?P<names>\w+(?:, *\w+)*)(?: *: *(?P<type>.*))?(?P<text>)")
_SPHINX = re.compile(
    r"[:@](?:param(?:eter)?|arg(?:ument)?|key(?:word)?) +(?:(?P<type>[^:]+) )?(?P<names>\w+) *:"
    r"(?P<text>.*)"
)
_SPHINX_TYPE = re.compile(r"[:@]type +(?P<names>\w+) *: *(?P<type>.*)(?P<text>)")
_ONLY_A_TYPE = re.compile(r"[\w.\[\]]+(?: *(?:[,|]|\bor\b|\bof\b) *[\w.\[\]]+)*")


def split(
    docstring: str, names: Collection[str], untyped: Collection[str]
) -> tuple[str, dict[str, str]]:
    """Reads the styles of Google, NumPy, Sphinx and Epydoc. `untyped` names keep their types."""
    lines = [line.rstrip() for line in inspect.cleandoc(docstring).splitlines()]
    kept: list[str] = []
    notes: dict[str, str] = {}

    def take(*styles: re.Pattern[str]) -> bool:
        """Move the next line, and those indented under it, to the parameters that it is about."""
        entry = next(filter(None, (s.fullmatch(lines[0].strip()) for s in styles)), None)
        if not entry or not set(about := re.split(", *", entry["names"])) <= set(names):
            return False
        margin, below = _indent(lines.pop(0)), []
        while (following := _next_text(lines)) and _indent(following) > margin:
            below.append(lines.pop(0))
        text = "\n".join([entry["text"], textwrap.dedent("\n".join(below))]).strip()
        for name in about:
            kind = (entry["type"] or "").strip()
            says_more = kind and (name in untyped or not _ONLY_A_TYPE.fullmatch(kind))
            parts = [notes.get(name), says_more and f"({kind})", text]
            notes[name] = " ".join(part for part in parts if part)
        return True

    while lines:
        if take(_SPHINX, _SPHINX_TYPE):
            continue
        opened = _HEADING.fullmatch(lines[0].strip())
        if not opened or (opened["rest"] and not _GOOGLE.fullmatch(opened["rest"])):
            kept.append(lines.pop(0))
            continue
        margin, underlined = _indent(lines[0]), _is_underlined(lines)
        heading, left, taken = lines[: 1 + underlined], [], False
        del lines[: len(heading)]
        if rest := opened["rest"]:  # Its first entry is on the heading's own line.
            heading = [heading[0].removesuffix(rest).rstrip()]
            lines.insert(0, " " * max(margin + 1, _indent(_next_text(lines))) + rest)
        while lines and not _is_underlined(lines):
            if take(_NUMPY if underlined else _GOOGLE, _GOOGLE):
                taken = True
            elif underlined or not lines[0].strip() or _indent(lines[0]) > margin:
                left.append(lines.pop(0))
            else:
                break
        kept += left if taken and not "".join(left).strip() else heading + left
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), notes


def _is_underlined(lines: list[str]) -> bool:
    return len(lines) > 1 and bool(_UNDERLINE.fullmatch(lines[1].strip()))


def _next_text(lines: list[str]) -> str:
    return next((line for line in lines if line.strip()), "")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
