"""What an expression means for a call, and what is refused when it is set or at the call."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import pytest
import rule_engine
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from signoff import tool
from signoff.core.rules import Scope, Subject
from signoff.core.rules.expressions import Expression
from signoff.core.rules.kinds import CTX, Kind, Unclear
from signoff.gate.facts import declaration

SHANGHAI = ZoneInfo("Asia/Shanghai")


class Leg(BaseModel):
    iban: str
    amount: Decimal
    length: int = 7
    next: "Leg | None" = None


@tool
def pay(
    amount: Decimal = Decimal("680.10"),
    rate: float = 0.1,
    currency: Literal["EUR", "USD"] = "EUR",
    note: str = "git push\n--force",
    code: str = "0042",
    tip: Decimal | None = None,
    urgent: bool | None = None,
    due: date = date(2027, 1, 31),
    within: timedelta = timedelta(days=2),
    legs: tuple[Leg, ...] = (Leg(iban="DE1", amount="0.1"), Leg(iban="FR2", amount="0.2")),
    count: Annotated[int, Field(alias="n")] = 3,
    key: SecretStr = SecretStr("k"),  # noqa: B008
    loose: Any = "680",
): ...


KIND = declaration(pay).arguments
NAMES = Kind.named("an object", fields={**KIND.fields, "ctx": CTX})
NOON = datetime(2026, 12, 31, 4, tzinfo=UTC).timestamp()


def checked(text):
    (expression := Expression(text, SHANGHAI, ["true or false"])).check(NAMES)
    return expression


def holds(text, user="ann", **arguments):
    shown = pay.parameters.validate(json.dumps(arguments)).shown
    who = {"user": user, "groups": ["vip"], "values": {"tier": "3", "length": 1}}
    call = Subject("pay", True, ["desk", "clerk"], shown, KIND, at=NOON, **who)
    return checked(text).value(Scope(call, SHANGHAI))


@pytest.mark.parametrize(
    "text",
    [
        "amount == 680.1 and amount > 680.09 and not amount >= 680.11",
        "rate + 0.2 == 0.3 and $sum([leg.amount for leg in legs]) == 0.3",
        "amount * count - 0.3 == 2040 and -amount < 0 and $abs(-amount) == amount",
        "amount + 100000000000000000000000000000000 != 100000000000000000000000000000680",
        "currency in ['EUR', 'USD'] and currency not in {'USD'}",
        "amount <= {'EUR': 700, 'USD': 5}[currency]",
        "'--force' in note and note =~ 'git' and note =~~ '-f' and note !~ 'push'",
        "note.starts_with('git') and code.ends_with('2') and currency.as_lower == 'eur'",
        "code[:2] == '00' and code.to_flt == 42 and code.length == 4 and $split(note)[1] == 'push'",
        "tip == null and (tip ?? 0) < 1 and not urgent and urgent != true and urgent == false",
        "due > d'2027-01-30' and due.weekday == 'Sunday' and due - $today > t'P30D'",
        "within == t'P2D' and $now.hour == 12",
        "legs[0].iban == 'DE1' and legs[0].length == 7 and legs.length == 2",
        "legs[0].next&.iban == null and legs&[5] == null and legs[-1]['iban'] == 'FR2'",
        "$any([leg.iban =~ 'FR' for leg in legs if leg.amount > 0.1])",
        "ctx.user == 'ann' and ctx.agent == 'clerk' and ctx.tenant == null and 'vip' in ctx.groups",
        "ctx.values.tier == '3' and ctx.values.length == 1 and ctx.values&.plan == null",
        "'tier' in ctx.values and (urgent ? 1 : 2) == 2",
        "\n  amount > 1\n  and amount < 1000  # Not 1,000 | AND so on.\n",
        "note != 'a | b ** 1.000 # True'",
    ],
)
def test_it_means_what_it_says(text):
    assert holds(text) is True
    assert holds(f"not ({text.partition('  #')[0]})") is False


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("amount == '680'", "`amount` is a number, and is set against text"),
        ("amount in ['680']", "set against text"),
        ("amount in [1, '680']", "mixes a number and text"),
        ("code == 42", "`code` is text, and is set against a number"),
        ("code > '500'", ".to_flt"),
        ("amount", "`amount` is a number, where true or false is needed"),
        ("urgent and currency", "`currency` is text"),
        ("currency == 'EUR' or 'USD'", "where true or false is needed"),
        ("$any([leg.amount for leg in legs])", "an item in $any is a number"),
        ("currency in 'EUR'", "Give a list"),
        ("currency in ('EUR')", "Give a list"),
        ("currency in ('EUR', 'USD')", "square brackets"),
        ("currency == 'eur'", "Did you mean 'EUR'?"),
        ("currency not in ['EUR', 'GBP']", "never 'GBP'"),
        ("currency == EUR", "Text goes in quotes"),
        ("amout > 1", "Did you mean 'amount'?"),
        ("n > 1", "no argument `n`"),
        ("legs[0].ibn == 'x'", "Did you mean 'iban'?"),
        ("ctx.usr == 'x'", "Did you mean 'user'?"),
        ("ctx.groups == 'vip'", "is a list, and is set against text"),
        ("due > '2027-01-01'", 'd"2026-10-31"'),
        ("urgent == 'true'", "set against text"),
        ("key == 'k'", "secret"),
        ("amount > 10_000", "nothing between its digits"),
        ("amount > 1,000", "nothing between its digits"),
        ("amount in [500, 1,500]", "two numbers"),
        ("amount > 10.000", "not a thousand"),
        ("amount > 1 AND urgent", "lower case"),
        ("amount > 1 && urgent", "in words"),
        ("amount = 1", "`==`"),
        ("1 < amount < 5", "two parts"),
        ("currency == “EUR”", "straight quotes"),
        ("urgent == True", "`true`"),
        ("amount != nan", "plain digits"),
        ("amount < 1 << 99999999999", "not supported"),
        ("amount < (1e999999).floor", "plain digits"),
        ("amount in $range(9999999999)", "$range"),
        ("$random() < 0.5", "$random"),
        ("note =~ '(?<=a)b'", "cannot look"),
        (r"note =~~ '\bgit'", "backspace"),
        ("$now.weekday == 'sunday'", "Did you mean 'Sunday'?"),
        ("note =~ code", "written out"),
        ("amount > 1 or " * 150 + "urgent", "deep"),
        ("(" * 5000 + "urgent", "cannot be read"),
        ("urgent or " * 3000 + "urgent", "20,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_a_slip_is_refused_when_it_is_set(text, said):
    with pytest.raises(Unclear) as refusal:
        checked(text)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("loose == 680", {}),
        ("loose != 680", {}),
        ("loose in [680]", {}),
        ("loose", {}),
        ("code in loose", {}),
        ("ctx.values.tier >= 3", {}),
        ("ctx.values.plan == 'gold'", {}),
        ("ctx.values.is_empty", {}),
        ("tip < 5", {}),
        ("tip <= tip", {}),
        ("legs[2].iban == 'x'", {}),
        ("amount / (count - 3) > 1", {}),
        ("note.to_flt != 1", {}),
        ("amount.floor > 1", {"amount": "1e999999"}),
        ("$all([$all([a != b for a in loose]) for b in loose])", {"loose": [*range(1000)]}),
        ("$all([note =~~ 'b' for a in loose])", {"loose": [1] * 1000, "note": "a" * 100_000}),
    ],
)
def test_what_only_the_call_shows_is_never_just_false(text, arguments):
    with pytest.raises(Unclear) as refusal:
        holds(text, **arguments)
    assert "680" not in str(refusal.value)


def test_no_text_makes_a_pattern_take_for_ever():
    assert holds("note =~ '(a+)+$'", note="a" * 100_000 + "b") is False


def test_a_run_with_no_user_is_nobody_in_particular():
    assert holds("ctx.user != 'guest' and ctx.user not in ['eve']", user=None)
    assert not holds("ctx.user =~ '.*'", user=None)


NUMBERS = st.recursive(
    st.sampled_from(["amount", "rate", "count", "2", "0.5", "680.1"]),
    lambda each: st.builds("({} {} {})".format, each, st.sampled_from("+-*"), each),
    max_leaves=4,
)
CONDITIONS = st.recursive(
    st.builds("{} {} {}".format, NUMBERS, st.sampled_from("< <= > >= == !=".split()), NUMBERS),  # noqa: SIM905
    lambda each: st.builds("{} {} {}".format, each, st.sampled_from(["and", "or", "or not"]), each),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(CONDITIONS)
def test_where_the_kinds_agree_it_agrees_with_rule_engine(text):
    values = {"amount": Decimal("680.1"), "rate": 0.1, "count": 3}
    assert holds(text) is rule_engine.Rule(text).matches(values)
