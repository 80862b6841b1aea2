"""The record's JSON is RFC 8785's, whichever encoder writes it."""

import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from signoff.core.chain import canonical

WORDS = st.text(st.sampled_from('a1.0e:,["\\\n\x00\x1f\x7fé\u2028\uffff\U0001f600'), max_size=4)
NUMBERS = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.floats(-2e9, 2e9) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(VALUES)
@example({"\uffff": 1, "\U0001f600": 2})
@example({"cost": 1e-05})
@example([-0.0])
@example({"at": 1798761600.0})
@example({"at": 1798761600.25, "cost": 0.0001})
@example(1e16)
def test_it_agrees_with_the_library(value):
    assert canonical(value) == rfc8785.dumps(value)
