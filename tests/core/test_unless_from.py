"""`unless_from` as people type it, and which values it looks at."""

import pytest

from signoff import SignoffError
from signoff.core.rules import Subject, file
from signoff.core.rules.kinds import Kind

TEXT = {"type": "string"}
LEG = {"type": "object", "properties": {"iban": TEXT, "name": TEXT}}
FIELDS = {"iban": TEXT, "cc": TEXT | {"default": ""}, "legs": {"type": "array", "items": LEG}}
KIND = Kind({"type": "object", "properties": FIELDS | {"urgent": {"type": "boolean"}}})
TOOLS = [
    file.Hosted("pay", True, ("ap",), KIND),
    file.Hosted("vendor", False, ("ap",), Kind()),
    file.Hosted("clerk", False, ("ap",), Kind(), is_source=False),
]


def read(typed, then="block"):
    rules = file.parse(f'[[rule]]\nname = "r"\ntool = "pay"\nthen = "{then}"\n{typed}')
    file.check(rules, TOOLS)
    return rules


def applies(path, arguments, origins, kind=KIND):
    rules = read(f'unless_from = {{ {path} = "tool:vendor" }}')
    found = rules.rulings(Subject("pay", True, ["ap"], arguments, kind, origins=origins), {})
    return [each.problem or True for each in found] or False


@pytest.mark.parametrize(
    "typed",
    [
        'unless_from = { iban = ["tool:vendor"] }',
        'unless_from = { "iban " = " Tool: vendor" }',
        'unless_from.iban = "tool:vendor"',
        '[rule.unless_from]\niban = "tool:vendor"',
    ],
)
def test_each_way_to_write_it_reads_alike(typed):
    assert read(typed).all[0].unless_from == {"iban": ["tool:vendor"]}


@pytest.mark.parametrize(
    ("typed", "remedy"),
    [
        ('"tool:vendor"', 'as in unless_from = { iban = "tool:vendor" }'),
        ("{}", "as in unless_from"),
        ("{ iban = [] }", "as in unless_from"),
        ('{ iban: "user" }', "as unless_from"),
        ('{ iban = "vendor" }', '"tool:NAME", "user"'),
        ('{ iban = "tool:" }', '"tool:NAME", "user"'),
        ('{ iban = "user, tool:vendor" }', "write a list"),
        ('{ iban = "tool:vendors" }', "Did you mean 'tool:vendor'?"),
        ('{ iban = "tool:clerk" }', "Name the tools behind it"),
        ('{ ibam = "user" }', "Did you mean 'iban'"),
        ('{ legs.ibam = "user" }', "Did you mean 'iban'"),
        ('{ iban.code = "user" }', "no argument `iban.code`"),
        ('{ urgent = "user" }', "has no origin"),
    ],
)
def test_a_slip_is_refused_with_the_remedy(typed, remedy):
    with pytest.raises(SignoffError, match="'r'") as refused:
        read(f"unless_from = {typed}")
    assert remedy in refused.value.message


def test_it_cannot_allow():
    with pytest.raises(SignoffError, match='"ask" or "block"'):
        read('unless_from = { iban = "user" }', "allow")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("legs.iban", [True]),
        ('"legs.*.iban"', [True]),
        ('"legs.0.iban"', False),
        ('"legs.1.iban"', [True]),
        ('"legs.0"', [True]),
        ("legs", [True]),
        ("iban", [True]),
        ("cc", False),
    ],
)
def test_every_value_under_a_path_counts(path, expected):
    arguments = {"legs": [{"iban": "A", "name": "N"}, {"iban": "B"}], "iban": "", "cc": ""}
    origins = {"legs.0.iban": ["user", "tool:vendor"], "legs.1.iban": ["tool:email"]}
    assert applies(path, arguments, origins) == expected


def test_null_passes_and_a_field_that_a_deploy_has_renamed_does_not():
    assert not applies("iban", {"iban": None}, {})
    renamed = Kind(
        {
            "type": "object",
            "properties": {
                "legs": {
                    "type": "array",
                    "items": {"type": "object", "properties": {"account": TEXT}},
                }
            },
        }
    )
    [problem] = applies("legs.iban", {"legs": [{"account": "A"}]}, {}, renamed)
    assert "no argument `legs.iban`" in problem


def test_a_path_leads_through_an_object_of_legs_as_through_a_list():
    kind = Kind({"properties": {"legs": {"type": "object", "additionalProperties": LEG}}})
    arguments = {"legs": {"first": {"iban": "A", "name": "N"}}}
    assert applies("legs.iban", arguments, {}, kind) == [True]
    assert not applies("legs.iban", arguments, {"legs.first.iban": ["tool:vendor"]}, kind)
