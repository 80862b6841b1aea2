"""The rules file as people type it. A slip is refused by name with a remedy, or read as meant."""

from decimal import Decimal

import pytest

from signoff import SignoffError
from signoff.core.rules import file
from signoff.core.rules.kinds import Kind


def hosted(tool, writes, **properties):
    return file.Hosted(tool, writes, ("ap",), Kind({"type": "object", "properties": properties}))


NUMBER, TEXT = {"type": "number"}, {"type": "string"}
TOOLS = [
    hosted("refund", True, amount=NUMBER, order=TEXT, currency=TEXT | {"enum": ["EUR", "USD"]}),
    hosted("pay", True, amount=NUMBER, iban=TEXT),
    hosted("vendor", False, name=TEXT),
]
RULE = {"name": '"small"', "tool": '"refund"', "when": '"amount <= 1000"', "then": '"ask"'}
LIMIT = {"name": '"daily"', "tool": '"refund"', "sum": '"amount"', "window": '"day"', "max": "5000"}


def table(header, keys):
    return "\n".join([header, *(f"{k} = {v}" for k, v in keys.items() if v is not None), ""])


def rule(header="[[rule]]", **changed):
    return table(header, RULE | changed)


def limit(header="[[limit]]", **changed):
    return table(header, LIMIT | changed)


def read(text):
    rules = file.parse(text)
    assert file.check(rules, TOOLS) == []
    return rules


def refusal(text):
    with pytest.raises(SignoffError) as refused:
        read(text)
    assert refused.value.code == "invalid_rules"
    assert refused.value.message.isprintable() and len(refused.value.message) < 300
    return refused.value.message


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (rule("[[rule]"), "with a line [[rule]]"),
        (rule(name="“small”"), "straight quotes"),
        (rule(tool="refund"), "line 11 is not TOML: 'tool = refund'. Put text in quotes."),
        ("[[rule]]\ntool = refund\nname = 'small'", "Put text in quotes"),
        (rule(tool="[refund, pay]"), 'a list: ["a", "b"]'),
        (rule(tool='"refund", "pay"'), "write a list"),
        (rule(tool='"refund, pay"'), "write a list"),
        (rule(tool='["refund" "pay"]'), "commas between"),
        (rule(tool='\u00a0"refund"'), "special space"),
        (rule(tool='"refund",'), "Leave out the last sign"),
        (rule(tool='"refund" // only'), "comment with #"),
        (rule(tool='"refund'), "Close the quotes"),
        (rule(tool='"Refund"'), "Did you mean 'refund'?"),
        (rule(tool="[]"), "or leave it out"),
        (rule(agent='"app"'), "Did you mean 'ap'?"),
        (rule(Tool='"pay"'), "Did you mean 'tool'?"),
        (rule() + 'tool = "pay"', "Give each key once"),
        (rule() + limit(header=""), "[[limit]] line missing"),
        (rule() + 'agent: "ap"', 'key = "value"'),
        (rule(max="5"), "begins with [[limit]]"),
        (rule(timezone='"UTC"'), "at the top of the file"),
        (rule(then='"deny"'), "one of: allow, ask, block"),
        (rule(then=None), "`then` is missing"),
        (rule(then='"allow"', groups='["cfo"]'), 'needs then = "ask"'),
        (rule(then='"allow"', first_time='"order"'), 'needs then = "ask" or "block"'),
        (rule(first_time='"ordr"'), "Did you mean 'order'?"),
        (rule(first_time='"true"'), "Name an argument"),
        (rule(first_time="\"'order'\""), "Name an argument"),
        (rule(when='"currency == "EUR""'), "use single ones"),
        (rule(when="'currency == 'EUR''"), "use double ones"),
        (rule(when=r'''"order =~ '\d'"'''), "backslash twice"),
        (rule(when='""'), "or leave it out"),
    ],
)
def test_a_slip_in_a_rule_is_named_with_its_remedy(text, remedy):
    said = refusal(limit() + "\n\n" + text + "\n" + rule(name='"other"'))
    assert said.startswith("Rule 'small': ") and remedy in said


@pytest.mark.parametrize(
    ("when", "remedy"),
    [
        ("amount == '680'", "A number has no quotes"),
        ("amount", "Compare it with something"),
        ("currency in 'EUR'", "Give a list"),
        ("currency == 'EUR' or 'USD'", "Compare it with something"),
        ("currency in ('EUR', 'USD')", "square brackets"),
        ("currency == 'eur'", "Did you mean 'EUR'?"),
        ("currency == EUR", "Text goes in quotes"),
        ("currency == ‘EUR’", "straight quotes"),
        ("amount < 10_000", "nothing between its digits"),
        ("amount < 1,000", "nothing between its digits"),
        ("amount < 1.000", "Write 1 or 1000"),
        ("amount < $1000", "no unit"),
        ("amount < nan", "plain digits"),
        ("amount < 9**9**9", "not supported"),
        ("amount > 1 AND amount < 5", "lower case"),
        ("amount = 5", "`==`"),
        ("amount =< 5", "`<=`"),
        ("1 < amount < 5", "two parts"),
        ("amount between 1 and 5", "Write it like"),
        ("amont < 5", "Did you mean 'amount'?"),
        ("user == 'ann'", "Did you mean `ctx.user`?"),
        ("ctx.groups == 'finance'", "write `in`"),
        ("order.startswith('a')", ".starts_with("),
    ],
)
def test_so_is_one_in_an_expression(when, remedy):
    said = refusal(rule(when=f'"{when}"'))
    assert said.startswith("Rule 'small': ") and "in `when`" in said and remedy in said


@pytest.mark.parametrize(
    ("changed", "remedy"),
    [
        *(({"max": n}, "plain digits") for n in ["5,000", "5 000", "$5000", "5k", "5.000,00", ""]),
        *(
            ({"max": n}, "max = 5000")
            for n in ['"5000"', "-1", "nan", "inf", "1e999", "true", None]
        ),
        ({"max": "5.000"}, "Write 5000 or 5."),
        ({"max": "2.500"}, "Write 2500 or 2.5."),
        *(({"window": w}, 'Give "day"') for w in ['"daily"', "24", '"0h"', '"400d"', None]),
        ({"window": "24h"}, "Put text in quotes"),
        ({"window": '"1m"'}, "minutes or months?"),
        ({"then": '"allow"'}, "one of: ask, block"),
        ({"sum": '"order"'}, "where a number is needed"),
        ({"per": '"ctx.user, currency"'}, "write a list"),
        ({"per": "\"'currency'\""}, "Name an argument"),
        ({"first_time": '"order"'}, "begins with [[rule]]"),
    ],
)
def test_so_is_one_in_a_limit(changed, remedy):
    said = refusal(rule() + limit(**changed))
    assert said.startswith("Limit 'daily': ") and remedy in said


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (rule("[rule]"), "two brackets"),
        *((rule(header), "a line [[rule]]") for header in ["[[rules]]", "[[Rule]]", "", "rule:"]),
        (rule() + rule(name=None), "Rule 2: it needs a short name"),
        (rule() + limit() + rule(name="small"), "Rule 2: line 13"),
        (rule(name='"a\\u202eb"'), "visible letters"),
        (rule() + limit(name='"Small"'), "2 rules or limits are named 'small'"),
        ('Timezone = "UTC"', "Write `timezone`"),
        ('timezone = "Berlin"', '"Europe/Berlin"'),
        ('timezone = "UTC+8"', "a region and a city"),
        ("PK\3\4\0", "Save it as plain text"),
        ("#" * 200_001, "over 200,000 characters"),
        ("a = " + "[" * 100_000, "too deep"),
        ("a = " + "9" * 100_000, "too long"),
        ("a" + ".a" * 90_000 + " = 1", "many dotted parts"),
        ("\n" * 190_000 + "x", "line 190001"),
        (rule() * 1001, "over 1,000 rules"),
        ("".join(limit(name=f'"{n}"') for n in range(51)), "over 50 limits"),
    ],
    ids=lambda value: value[:30],
)
def test_so_is_one_in_the_whole_file(text, words):
    assert words in refusal(text)


def test_what_can_mean_only_one_thing_is_read_as_that():
    typed = 'timezone = "america/new york"\n' + rule("[[ rule ]]", then='"Block "', groups=None)
    typed += limit(window='"24 Hours"', max="5_000.10", per='"ctx.user"', groups='"cfo"')

    rules = read("\ufeff" + typed.replace("\n", "  # 备注\r\n"))

    small, daily = rules.all
    assert (str(rules.zone), small.then) == ("America/New_York", "block")
    assert (daily.seconds, daily.max, daily.groups) == (86_400, Decimal("5000.10"), ["cfo"])


def test_a_rule_that_fits_only_some_of_its_tools_is_a_warning():
    [warning] = file.check(file.parse(rule(tool=None, when="\"iban == 'X'\"")), TOOLS)
    assert "Rule 'small' asks about each call of refund" in warning


@pytest.mark.parametrize(("zone", "said"), [("Etc/GMT+8", "sign reversed"), ("EST", "no summer")])
def test_a_timezone_that_is_easily_misread_is_a_warning(zone, said):
    [warning] = file.check(file.parse(f'timezone = "{zone}"'), TOOLS)
    assert said in warning


def test_changes_are_by_name_whatever_the_order_and_the_comments():
    old = rule() + rule(name='"gone"') + limit()
    new = 'timezone = "UTC"\n' + limit(max="6000") + "# Kept.\n" + rule()

    assert file.changes(old, new) == {
        "Added": ["the timezone"],
        "Changed": ["limit 'daily'"],
        "Removed": ["rule 'gone'"],
    }
