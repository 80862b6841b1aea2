"""When two `once=` names are nearly the same."""

import re
import unicodedata
from collections.abc import Callable

# Punctuation, spaces, invisible characters, and symbols that are typed as punctuation: − and ´.
_SEPARATORS = ("P", "Z", "C", "Sm", "Sk")
_ASCII_SEPARATORS = re.compile(r"[^a-z0-9$]")
_LEADING_ZEROS = re.compile(r"(?<![0-9])0+(?=[0-9])")


def loose_forms(name: str) -> tuple[str, str]:
    """The name without case, Unicode form, spaces, punctuation and leading zeros.

    Two names are near if they share a form. It takes two, since `2031-0042` is near both `2031-42`
    and `20310042`. The store keeps their hashes, so a change here needs a migration.
    """
    if name.isascii():  # The same, many times faster.
        return _forms(name.lower(), lambda text: _ASCII_SEPARATORS.sub("", text))
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    plain = "".join(str(unicodedata.decimal(each, each)) for each in folded)
    return _forms(plain, _joined)


def _forms(plain: str, joined: Callable[[str], str]) -> tuple[str, str]:
    return joined(_LEADING_ZEROS.sub("", plain)), _LEADING_ZEROS.sub("", joined(plain))


def _joined(text: str) -> str:
    return "".join(c for c in text if not unicodedata.category(c).startswith(_SEPARATORS))
