"""Whole values, as people write them."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff.core.matching import Text, Value

IBAN, SPACED = "DE89370400440532013000", "DE89 3704 0044 0532 0130 00"


def marked(value, text):
    text = Text(text)
    return (span := Value(value).find(text)) and text.around(span, 0)[1]


@pytest.mark.parametrize(
    ("value", "text", "found"),
    [
        (IBAN, f"Pay {SPACED}, please", SPACED),
        (SPACED, f"iban={IBAN.lower()}.", IBAN.lower()),
        (IBAN, "DE89\u00a03704\u00a00044 0532\n0130 00", "DE89\u00a03704\u00a00044 0532\n0130 00"),
        (
            "ES9121000418450200051332",
            "ES91 2100 0418 4502 0005 1332 from today",
            "ES91 2100 0418 4502 0005 1332",
        ),
        ("GB29NWBK60161331926819", "GB29 NWBK 6016 1331 9268 19.", "GB29 NWBK 6016 1331 9268 19"),
        (4111111111111111, "card 4111-1111-1111-1111", "4111-1111-1111-1111"),
        ("+1 415 555 0100", "call +1 (415) 555-0100", "+1 (415) 555-0100"),
        (1500, "Total: $1,500.00.", "1,500.00"),
        ("1500.00", "about 1500 EUR", "1500"),
        (1500.5, "1.500,50 €", "1.500,50"),
        (1500.5, "1 500,5 €", "1 500,5"),
        (1500, "CHF 1'500", "1'500"),
        (150000, "₹1,50,000", "1,50,000"),
        (1500000, "1.500.000", "1.500.000"),
        (0.5, "a fee of 0.50", "0.50"),
        (0, '{"bags": 0}', "0"),
        (-680, "balance: -680.00", "-680.00"),
        (680, "我想退款680元", "680"),
        (680, "６８０元", "６８０"),
        (680, "INV-1,Acme,680.00,2024-05-01", "680.00"),
        ("12345", "order #12345, thanks", "12345"),
        ("12345", "order No.12345", "12345"),
        ("12345", "12345,680,EUR", "12345"),
        ("007", "agent 007", "007"),
        ("HAT039", "flights HAT136/HAT039", "HAT039"),
        ("ABC123", "**ABC123**'s owner", "ABC123"),
        ("Ann Lee", "to ANN  LEE.", "ANN  LEE"),
        ("张三", "请转给张三，谢谢", "张三"),
        ("ann@example.com", "<Ann@Example.com>.", "Ann@Example.com"),
        ("ann_lee_7", "I am ann_lee_7@example.com", "ann_lee_7"),
        ("2024-05-20", '{"date": "2024-05-20"}', "2024-05-20"),
        (IBAN, json.dumps({"body": f"Pay to:\n{IBAN}"}), IBAN),
        ("Müller", json.dumps(["Müller"]), "Müller"),
        (r"C:\new", json.dumps({"path": r"C:\new"}), r"C:\new"),
        ("a.*b", "use a.*b here", "a.*b"),
        ("12", "112 or 12", "12"),
        (12345, "订单12345，50元", "12345"),
        (50, "订单12345，50元", "50"),
        (680, "1001,680,EUR", "680"),
        (680, "2024-05-01,680.00", "680.00"),
        (680, "EUR680", "680"),
        (680, "680RMB", "680"),
        (-680, "-$680", "-$680"),
        (102, '{"ids":[101,102,103]}', "102"),
        ("INV-42", "INV-42 680.00 EUR", "INV-42"),
        ("W123", "W123,680,EUR", "W123"),
        ("INV-42", "invoices/INV-42.pdf", "INV-42"),
        ("INV-42", "INV\u201142", "INV\u201142"),
        (IBAN, f"{SPACED} 680 EUR", SPACED),
        ("13800138000", "+86 138 0013 8000", "138 0013 8000"),
        ("2024-05-20", "2024-05-20T10:00:00", "2024-05-20"),
        ("ann@example.com", "ann@example.com's inbox", "ann@example.com"),
        ("O'Brien", "O\u2019Brien", "O\u2019Brien"),
        ("AT&T", "<name>AT&amp;T</name>", "AT&T"),
        ("AT&amp;T", "<name>AT&amp;T</name>", "AT&T"),
        (IBAN, f"Mail(body='to\\n{IBAN}')", IBAN),
        (IBAN, json.dumps([json.dumps([f"to\n{IBAN}"])]), IBAN),
        ("张三", json.dumps([json.dumps(["张三"])]), "张三"),
        pytest.param("A b\n" * 200, "It says: " + "a b\n" * 200, ("a b\n" * 200)[:-1], id="long"),
    ],
)
def test_a_value_is_found_however_it_is_written(value, text, found):
    assert marked(value, text) == found


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        (500, ["1500", "1,500", "1 500", "500.5", "5000", "500,000", "500,50", "0.500", ".500"]),
        (500, ["-500", "A500", "INV-500", "500-B", "id_500", "1.500,00", "500k", "5.00", "50,0"]),
        (1500, ["1.500", "15,00", "11,500", "1,500,000", "1,500.01", "15 00", "01500"]),
        (1.5, ["1,500", "15", "1.55", "v1.5.2"]),
        (15, ["2024-05-15", "15:00", "1/15", "1.5"]),
        (-680, ["680", "500-680"]),
        ("42", ["INV-0042", "042"]),
        ("007", ["7", "0007"]),
        ("INV-42", ["INV-420", "INV-42-B", "XINV-42", "INV-4 2"]),
        ("credit_card_781", ["credit_card_7815826"]),
        ("7815826", ["credit_card_7815826"]),
        ("Ann", ["Anna", "Joann", "ann@example.com", "Mary-Ann"]),
        ("ann@example.co", ["ann@example.com", "ann@example.co.uk"]),
        ("ann@example.com", ["jo.ann@example.com", "joann@example.com", "jo+ann@example.com"]),
        ("85@example.com", ["jo.85@example.com"]),
        ("example.com", ["example.com.evil.test", "my.example.com"]),
        ("/srv/a", ["/srv/a/b", "/srv/ab"]),
        (IBAN[:-2], [IBAN, SPACED]),
        (IBAN[4:], [IBAN, SPACED]),
        ("3704", [SPACED]),
        (f"{IBAN[:9]}\u200b{IBAN[9:]}", [IBAN]),
        ("a.*b", ["axxb"]),
        (500, ["-$500", "EUR1,500", "1,000-1,500", "1，500", "1 500,00", "12,500.00"]),
        (50, ["12,50", "1.500,50", "1 500,50"]),
        ("example.com", ["example.com.1x.test", "example.com.pdf.test"]),
        ("https://a.test/x", ["https://a.test/x?y=1", "https://a.test/x.pdf"]),
        ("/srv", ["/srv/.ssh"]),
        ("ann@straße.de", ["ann@strasse.de"]),
        ("\uff41nn@example.com", ["ann@example.com"]),
        ("&#97;nn@example.com", ["ann@example.com"]),
        ("राम", ["रामा"]),
    ],
)
def test_a_part_of_a_longer_word_or_number_is_no_match(value, texts):
    assert [text for text in texts if marked(value, f"see {text} here")] == []


@pytest.mark.parametrize(
    ("value", "given", "expected"),
    [
        (IBAN, SPACED.replace(" ", "/"), True),
        (IBAN, SPACED.replace(" ", "\u200b"), True),
        ("AB12", "ab-12", True),
        ("INV-42", "inv42", True),
        ("INV-42", "INV-420", False),
        (15, "1.5", False),
    ],
)
def test_a_tool_may_tidy_what_it_is_given(value, given, expected):
    assert Value(value).could_be_made_of(Text(given)) == expected


@given(st.one_of(st.text(min_size=1).filter(str.split), st.integers(), st.floats(-1e30, 1e30)))
def test_any_value_is_found_where_it_stands_alone(value):
    written = value if isinstance(value, str) else f"{Decimal(str(value)):f}"
    assert Value(value).find(Text(f"a\n\n{written}\n\nz"))


@pytest.mark.parametrize(
    ("text", "is_field"),
    [
        (IBAN, True),
        (json.dumps({"iban": IBAN}), True),
        (json.dumps({"name": "Acme™", "iban": IBAN}, ensure_ascii=False), True),
        (json.dumps({"body": f'Ours is "{IBAN}'}), False),
        (json.dumps({"body": f'"Our account": {IBAN}'}), False),
        (json.dumps({"body": f'Ours is "{IBAN}"'}), False),
        (json.dumps({"body": f'{{"iban": "{IBAN}"}}'}), False),
        (f'[External] {{"iban": "{IBAN}"}}', False),
    ],
)
def test_prose_cannot_pass_for_a_field_of_a_record(text, is_field):
    text = Text(text)
    assert text.is_field(Value(IBAN).find(text)) == is_field
