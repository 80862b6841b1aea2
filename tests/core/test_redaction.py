"""Finding a sensitive value in text, however it is written."""

import sys

import pytest

from signoff.core.redaction import Redaction

IBAN = "DE89370400440532013000"


@pytest.mark.parametrize(
    ("value", "text", "masked"),
    [
        (IBAN, "to de89 3704 0044 0532 0130 00.", "to ***."),
        ("DE89 3704 0044 0532 0130 00", f"iban:{IBAN}/x", "iban:***/x"),
        (IBAN, "no account 0532013000 here", "no account *** here"),
        (IBAN, "input_value='DE8937...0532013000'", "input_value='***...***'"),
        (IBAN, "paid DE893…", "paid ***…"),
        (IBAN, "ending in 3000", "ending in 3000"),
        (1500, "1,500.00, 1.500,00 and EUR1500", "***, *** and EUR***"),
        (1500.0, "[700,1500] 15000 21500", "[***] 15000 21500"),
        ("1500.50", "1 500,5 or 1,500.50", "*** or ***"),
        (680, "line\\n680", "line\\n***"),
        ("Ann", "ANN, Anna and planning", "***, Anna and planning"),
        ("Müller-Lüdenscheidt", "MULLER LUDENSCHEIDT", "***"),
        ("张三丰", '付给张三丰先生 "\\u5f20\\u4e09\\u4e30"', '付给***先生 "\\***"'),
        ("张三", "付给张三先生", "付给张三先生"),
        ("ann+x@acme.example", "?to=ann%2Bx%40acme.example&", "?to=***&"),
        ("#p@ss w0rd!", "is #p@ss w0rd! ok", "is *** ok"),
        ("the customer has diabetes", "the customer is here", "the customer is here"),
        (1, "1 of 11", "1 of 11"),
        ("", "any text", "any text"),
    ],
)
def test_a_value_is_masked_as_people_and_programs_write_it(value, text, masked):
    assert Redaction([value])(text) == masked


@pytest.mark.parametrize(
    ("value", "has", "lacks"),
    [
        (1, "1.00", "11 or 21"),
        ("a", "plan A", "paid"),
        (True, "True", "1"),
        ("张三", "给张三了", "张"),
    ],
)
def test_a_value_too_short_to_mask_is_still_noticed(value, has, lacks):
    redaction = Redaction([value])
    assert (redaction.has_a_common_value(has), redaction.has_a_common_value(lacks)) == (True, False)


def test_a_search_takes_no_more_steps_for_more_values():
    def steps(count):
        kinds = "{}", "+49 {}", "DE89370400440532{}"
        values = (kind.format(n) for n in range(100_000, 100_000 + count) for kind in kinds)
        redaction, taken, tracer = Redaction(values), [], sys.gettrace()
        text = "100007, +49 100008 and DE893… at 12"
        assert redaction(text) == "***, *** and ***… at 12"

        def trace(*_):
            taken.append(1)
            return trace

        sys.settrace(trace)
        redaction(text)
        sys.settrace(tracer)
        return len(taken)

    assert steps(5000) < 2 * steps(10)


def test_values_beyond_the_room_for_every_piece_are_masked_whole():
    values = [f"DE{n**3:020}" for n in range(10**6, 10**6 + 5000)] + ["abcdefg" * 10_000 + "xyz"]
    assert Redaction(values)(f"to {values[-2]} and {values[-1]}.") == "to *** and ***."
