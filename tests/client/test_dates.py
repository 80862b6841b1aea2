"""`since` and `until`, as people type them."""

from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from dateutil.relativedelta import relativedelta

from signoff import SignoffError
from signoff.client.dates import deadline, period, zone_named

DAY = ("2026-10-31 00:00", "2026-10-31 23:59")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        *(
            (form, DAY)
            for form in ["2026-10-31", " 2026/10/31 ", "2026.10.31", "20261031", date(2026, 10, 31)]
        ),
        *(
            (form, DAY)
            for form in [
                "31 Oct 2026",
                "October 31, 2026",
                "31/10/2026",
                "10/31/2026",
                "31.10.2026",
            ]
        ),
        *(
            (form, DAY)
            for form in [
                "2026年10月31日",
                "２０２６－１０－３１",
                "二〇二六年十月三十一号",
                "2026 年 10 月 31 日",
            ]
        ),
        ("2026-1-2", ("2026-01-02 00:00", "2026-01-02 23:59")),
        ("2 Jan 2026", ("2026-01-02 00:00", "2026-01-02 23:59")),
        ("2028-02", ("2028-02-01 00:00", "2028-02-29 23:59")),
        ("2026年2月", ("2026-02-01 00:00", "2026-02-28 23:59")),
        ("2026", ("2026-01-01 00:00", "2026-12-31 23:59")),
        ("2026-Q4", ("2026-10-01 00:00", "2026-12-31 23:59")),
        ("2026年第四季度", ("2026-10-01 00:00", "2026-12-31 23:59")),
        ("2026年10月31日下午3点半", ("2026-10-31 15:30",) * 2),
        ("2026年10月31日 09:05", ("2026-10-31 09:05",) * 2),
        ("q1 2026", ("2026-01-01 00:00", "2026-03-31 23:59")),
        *(
            (form, ("2026-10-31 09:00",) * 2)
            for form in [
                "2026-10-31 09:00",
                "2026-10-31T09:00:00Z",
                "2026-10-31T17:00+08:00",
                "2026-10-31T17:00 08:00",
                "2026-10-31 17:00 UTC+8",
            ]
        ),
    ],
)
def test_a_date_stands_for_all_of_what_it_names(typed, expected):
    assert tuple(f"{at:%F %R}" for at in period(typed, typed, UTC)) == expected


def test_a_day_is_the_callers_own_and_an_age_counts_back_from_now():
    assert period("2026-10-31", None, timezone(timedelta(hours=8)))[0] == datetime(
        2026, 10, 30, 16, tzinfo=UTC
    )
    for typed in (
        "7d",
        "7 days ago",
        "1w",
        "168h",
        "7天",
        "最近七天",
        "7 天前",
        "近1周",
        "一个星期内",
    ):
        assert round((datetime.now(UTC) - period(typed, None)[0]) / timedelta(days=1)) == 7


@pytest.mark.parametrize(
    ("since", "until", "words"),
    [
        ("01/02/2026", None, "could be 2 January or 1 February"),
        ("Oct 31", None, "no year"),
        ("31/10/26", None, "no year"),
        ("2026-10-31 09:00 CST", None, "zone CST"),
        (None, "2026-02-30", "until: '2026-02-30' is no date"),
        ("2026-31-10", None, "is no date"),
        ("3月", None, "no year"),
        ("10月31日", None, "no year"),
        ("soon", None, "is no date"),
        ("", None, "is no date"),
        ("2026-12", "2026-11", "Swap"),
    ],
)
def test_any_other_is_refused_with_the_reason(since, until, words):
    with pytest.raises(SignoffError, match=words):
        period(since, until)


@pytest.mark.parametrize(
    ("zone", "day", "first", "hours"),
    [
        ("America/New_York", "2026-03-08", "03-08 05:00", 23),
        ("america/new_york", "2026-11-01", "11-01 04:00", 25),
        ("America/Santiago", "2026-04-04", "04-04 03:00", 25),
        ("Asia/Calcutta", "2026-04-04", "04-03 18:30", 24),
    ],
)
def test_a_day_is_as_long_as_its_zones_clocks_make_it(zone, day, first, hours):
    start, end = period(day, day, zone_named(zone))
    assert (f"{start:%m-%d %R}", round((end - start) / timedelta(hours=1))) == (first, hours)


def test_words_name_the_readers_own_days():
    zone = zone_named("Pacific/Kiritimati")
    today = datetime.now(zone).date()
    monday, before = today - timedelta(today.weekday()), today - relativedelta(months=1)
    for forms, first, last in [
        ("today,今天,今日", today, today),
        ("yesterday,昨天,昨天晚上8点", *[today - timedelta(1)] * 2),
        ("前天", *[today - timedelta(2)] * 2),
        ("this week,本周,这个星期,這週", monday, monday + timedelta(6)),
        ("last month,上个月", before.replace(day=1), before + relativedelta(day=31)),
        ("去年", date(today.year - 1, 1, 1), date(today.year - 1, 12, 31)),
        ("今年3月5日", *[date(today.year, 3, 5)] * 2),
        ("6 months ago,半年前,最近6个月", *[today - relativedelta(months=6)] * 2),
    ]:
        for typed in forms.split(","):
            ends = [at.astimezone(zone).date() for at in period(typed, typed, zone)]
            assert ends == [first, last], typed


def test_a_chinese_span_may_be_a_deadline_unless_it_looks_back():
    longest = timedelta(90)
    assert round((deadline("两小时", longest) - datetime.now(UTC)) / timedelta(hours=1)) == 2
    with pytest.raises(SignoffError, match="has passed"):
        deadline("两小时前", longest)
