"""Readers see a cut draft and its continuation as one text."""

import random

import pytest

from signoff.turn.draft import OverlapTrimmer, continuation

ENGLISH = (
    "Your refund of 680 yuan was approved this morning.\n\nIt goes back to the card you paid "
    "with, and banks usually need three to five working days. Write to us if it takes longer."
)
CHINESE = (
    "您的退款申请已经通过审核，款项将原路退回到您的银行卡。"
    "一般需要三到五个工作日，如果超时未到账，请联系我们的客服。"
)


def shown(draft, pieces):
    kept = [draft]
    trimmer = OverlapTrimmer(draft, on_restart=kept.clear)
    added = "".join(map(trimmer.feed, pieces)) + trimmer.flush()
    return "".join(kept) + added


def chunkings(text):
    rng = random.Random(text)
    yield [text]
    yield list(text)
    for _ in range(3):
        cuts = sorted(rng.choices(range(len(text) + 1), k=len(text) // 4))
        yield [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]


def check(draft, rest, whole):
    for pieces in chunkings(rest):
        assert shown(draft, pieces) == whole, (draft, pieces)


@pytest.mark.parametrize("text", [ENGLISH, CHINESE], ids=["english", "chinese"])
def test_a_text_cut_anywhere_is_whole_again(text):
    rng = random.Random(5)
    for cut in range(12, len(text) + 1):
        for start in (cut, 0, rng.randrange(cut - 10)):
            check(text[:cut], text[start:], text)


@pytest.mark.parametrize(
    "draft, rest, whole",
    [
        ("The total is 10", "0 yuan.", "The total is 100 yuan."),
        ("The total is 1,000", ",000 yuan.", "The total is 1,000,000 yuan."),
        ("The total is 1,000,", "000,000.", "The total is 1,000,000,000."),
        ("好的。", "。请稍等。", "好的。请稍等。"),
        ("It is 1000000", "000000.", "It is 1000000000000."),
        ("It is 20", "20 now.", "It is 2020 now."),
        ("A ripe bana", "na.", "A ripe banana."),
        ("She had", " had enough.", "She had had enough."),
        ("好的，谢", "谢您。", "好的，谢谢您。"),
        ("A\n|---|---", "|---|---|", "A\n|---|---|---|---|"),
        ("Look at the wea", "weather.", "Look at the weather."),
        ("Look at the ", "the weather.", "Look at the weather."),
        ("Your order 123456", "123456 is here.", "Your order 123456 is here."),
        ("Your order 12345", "12345 is here.", "Your order 12345 is here."),
        ("我们会为您退款", "退款到原账户。", "我们会为您退款到原账户。"),
        ("First line.\n", "\nFirst  line.\n\nSecond.", "First line.\n\nSecond."),
        ("Yes, it is so. It is so", "It is so.", "Yes, it is so. It is so."),
        ("It is done.", "", "It is done."),
        ("", " Anything.", " Anything."),
    ],
)
def test_a_repeat_is_removed_and_a_coincidence_is_kept(draft, rest, whole):
    check(draft, rest, whole)


@pytest.mark.parametrize("text", [ENGLISH, CHINESE], ids=["english", "chinese"])
def test_a_fresh_start_that_goes_another_way_replaces_the_draft(text):
    check(
        text[:50], text[:30] + "… on second thoughts, no.", text[:30] + "… on second thoughts, no."
    )


def test_a_line_that_opens_like_the_others_is_no_fresh_start():
    lines = [f"Here is a reminder about order {number}.\n" for number in range(1, 5)]
    check("".join(lines[:3]), lines[3], "".join(lines))


def test_text_is_let_through_as_soon_as_it_cannot_be_a_repeat():
    trimmer = OverlapTrimmer("It goes back to the card", on_restart=pytest.fail)
    assert [trimmer.feed(piece) for piece in (" to", "day", " to the")] == ["", " today", " to the"]


def test_the_model_is_given_its_draft_and_then_asked_for_the_rest():
    question = {"role": "user", "content": "Where is my refund?"}
    first, draft, ask = continuation([question], "It goes")
    assert (first, draft) == (question, {"role": "assistant", "content": "It goes"})
    assert ask["role"] == "user"
