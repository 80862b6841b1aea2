"""What a rule's None means. Each rule is compiled from text, so none has source to read."""

import pytest

from signoff.define.guard_verdicts import refusal, wants_approval

HELPERS = """
import asyncio, functools, re
def check(user):
    if user == "x": raise ValueError
async def check_later(user):
    await asyncio.sleep(0)
def is_admin(user): return user and user in ADMINS
def is_big(amount): amount > 500
def find(user):
    for row in ROWS:
        if row.name == user: return row.rights
def logged(rule):
    def wrapper(**arguments):
        result = rule(**arguments)
        print(result)
        return result
    return wrapper
def wrapped(rule):
    return functools.wraps(rule)(logged(rule))
class Silent:
    def __call__(self, ctx): check(ctx.user)
class Rules:
    def __call__(self, ctx): return ctx.user and True
    def check(self, ctx): check(ctx.user)
    def is_admin(self, ctx): return ctx.user and ctx.user in ADMINS
"""

REFUSES = [
    "rule = lambda: None",
    "rule = lambda ctx: ctx.user and ctx.user in ADMINS",
    "rule = lambda ctx: check(ctx.user)",
    "rule = lambda ctx: directory().find(ctx.user)",
    "rule = print",
    "rule = Rules()",
    "rule = Rules().is_admin",
    "rule = functools.partial(is_admin, user=None)",
    "rule = functools.cache(is_admin)",
    "rule = logged(check)",
    "rule = wrapped(is_admin)",
    "rule = find",
    "def rule(ctx):\n log.info(ctx)\n if ctx.user in ADMINS: return True",
    "def rule(ctx):\n if ctx.user in ADMINS: return True\n check(ctx.user)",
    "def rule(amount):\n if amount > 500: return False",
    "def rule(ctx, amount):\n if amount < 5: return\n return ctx.user in ADMINS",
    "def rule(ctx): return ctx.user and None",
    "def rule(ctx): return ctx.user if ctx else None",
    "def rule(ctx):\n with lock: return check(ctx)",
    "def rule(ctx):\n try: check(ctx)\n except KeyError: return ctx.user",
    "def rule(ctx) -> bool: ctx.user in ADMINS",
    "def rule(ctx) -> bool | None: return check(ctx)",
    "async def rule(ctx): return await check_later(ctx.user)",
]

PASSES = [
    "rule = check",
    "rule = check_later",
    "rule = Rules().check",
    "rule = Silent()",
    "rule = functools.partial(check, user=None)",
    "rule = wrapped(check)",
    "def rule(ctx) -> None: return check(ctx.user)",
    "def rule(ctx) -> 'None': return check(ctx.user)",
    "def rule(ctx):\n if ctx.user in ADMINS: return\n raise ValueError",
    "def rule(ctx):\n if ctx.user in ADMINS: return None\n check(ctx.user)",
    "def rule(ctx):\n def inner(): return 1\n for each in ctx.values: check(inner())",
    "def rule(ctx):\n with lock:\n  try: check(ctx)\n  finally: print(ctx)",
    "async def rule(ctx):\n async with lock: await check_later(ctx.user)",
]

UNCLEAR_PREDICATES = [
    "def rule(amount): amount > 500",
    "def rule(amount):\n if amount <= 500: return False",
    "def rule(ctx):\n if ctx.user: return True\n return find(ctx.user)",
    "rule = lambda amount: is_big(amount)",
    "rule = lambda ctx, amount: LIMITS.get(ctx.user) and amount > LIMITS[ctx.user]",
]


def compiled(text):
    names = {}
    exec(HELPERS + text, names)
    return names["rule"]


@pytest.mark.parametrize("text", REFUSES + PASSES, ids=lambda text: text[:70])
def test_a_guards_none_passes_only_if_it_never_gives_a_value(text):
    assert (refusal(compiled(text), None) is None) == (text in PASSES)


@pytest.mark.parametrize("verdict", [False, 0, "", [], ValueError("No.")], ids=repr)
def test_any_other_false_value_refuses_whatever_the_annotation(verdict):
    assert refusal(compiled("def rule() -> None: ..."), verdict) is not None


@pytest.mark.parametrize("text", UNCLEAR_PREDICATES)
def test_a_predicates_none_is_an_error_where_it_could_be_a_slip(text):
    with pytest.raises(TypeError, match="return True or False"):
        wants_approval(compiled(text), None)
