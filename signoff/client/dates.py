"""Reading `since` and `until` as people type them, and refusing what could mean two things."""

import re
import unicodedata
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta

from signoff.client.chinese_dates import in_english
from signoff.core.rules.file import zones
from signoff.errors import SignoffError
from signoff.text import preview, span_of

When = datetime | date | str

_QUARTER = re.compile(r"(\d{4})[- ]?q([1-4])|q([1-4])[- /]?(\d{4})")
_DAYS = {"the day before yesterday": -2, "yesterday": -1, "today": 0, "tomorrow": 1}
_NAMED_DAY = re.compile(rf"({'|'.join(_DAYS)})( \d.*)?")
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LONG_SPAN = re.compile(rf"(\d{{1,3}}(?:\.\d+)?) ?({'|'.join(_MONTHS)})s?")
_TICK = timedelta(microseconds=1)


def zone_named(name: str) -> tzinfo:
    if (known := zones().get(name.strip().lower())) is None:
        message = f"timezone: {preview(name, 60)!r} is not known. Give one such as Asia/Shanghai."
        raise SignoffError("invalid_date", message)
    return ZoneInfo(known)


def period(
    since: When | None, until: When | None, zone: tzinfo | None = None
) -> tuple[datetime | None, datetime | None]:
    """From the start of `since` to the end of `until`, so `until` a day takes in all of it.

    Args:
        zone: For a time that names none. By default, this machine's.
    """
    first = None if since is None else _span("since", since, zone)[0]
    last = None if until is None else _span("until", until, zone)[1]
    if first and last and first > last:
        raise SignoffError("invalid_date", f"since ({since}) is after until ({until}). Swap them.")
    return first, last


def deadline(given: When | timedelta, longest: timedelta, zone: tzinfo | None = None) -> datetime:
    """The end of a date, or a span from now. The last day that `longest` reaches is cut short."""
    now = datetime.now(UTC)
    typed = _plain(given, now) if isinstance(given, str) else ""
    span = given if isinstance(given, timedelta) else span_of(typed)
    first, last = (now + span,) * 2 if span is not None else _span("until", given, zone)  # type: ignore[arg-type]
    if last <= now or first > now + longest:
        when = "has passed" if last <= now else f"is over {longest.days} days away"
        message = f"until: {preview(str(given), 60)!r} {when}. Give a date, or a span such as 2h."
        raise SignoffError("invalid_date", message)
    return min(last, now + longest)


def _span(name: str, given: When, zone: tzinfo | None) -> tuple[datetime, datetime]:
    try:
        if isinstance(given, str):
            ends = _read(given, datetime.now(zone))
        else:
            ends = (given, given) if isinstance(given, datetime) else _whole(given)
        if ends[0] != ends[1]:  # Where the clocks go back at midnight, the last hour comes twice.
            ends = ends[0], ends[1].replace(fold=1)
        first, last = (at.replace(tzinfo=at.tzinfo or zone).astimezone(UTC) for at in ends)
    except (ValueError, OverflowError, TypeError) as error:
        why = error if isinstance(error, _Why) else "is no date"
        forms = "2026-10-31, 2026-10-31T17:00+08:00, 2026-Q4, today or 7d"
        message = f"{name}: {preview(str(given), 60)!r} {why}. Write it as {forms}."
        raise SignoffError("invalid_date", message) from None
    return first, last


class _Why(ValueError):
    """The end of a sentence about the text."""


def _plain(typed: str, now: datetime) -> str:
    text = " ".join(unicodedata.normalize("NFKC", typed[:100]).lower().split())
    return in_english(text, now.year)


def _read(typed: str, now: datetime) -> tuple[datetime, datetime]:
    text = _plain(typed, now)
    if day := _NAMED_DAY.fullmatch(text):
        text = f"{now.date() + timedelta(_DAYS[day[1]])}{day[2] or ''}"
    if near := re.fullmatch("(this|last) (week|month|quarter|year)", text):
        return _calendar(near[2], now.date(), back=near[1] == "last")
    if text == "now":
        return now, now
    # Looking back, 6m may be minutes or months.
    if (ago := span_of(span := text.removesuffix(" ago"))) is not None and span[-1] != "m":
        then = now.astimezone(UTC) - ago  # In its own zone, a change of the clocks would count.
        return then, then
    if long := _LONG_SPAN.fullmatch(span):
        months, part = divmod(float(long[1]) * _MONTHS[long[2]], 1)
        then = now - relativedelta(months=int(months), days=round(30 * part))
        return then, then
    if quarter := _QUARTER.fullmatch(text):
        year, number = int(quarter[1] or quarter[4]), int(quarter[2] or quarter[3])
        return _calendar("quarter", date(year, number * 3, 1))
    return _parsed(text.upper())


def _calendar(unit: str, day: date, back: bool = False) -> tuple[datetime, datetime]:
    """The week from Monday, month, quarter or year that has the day, or the one before it."""
    if months := _MONTHS.get(unit):
        first = datetime(day.year, day.month - (day.month - 1) % months, 1)
        length = relativedelta(months=months)
    else:
        first, length = _whole(day - timedelta(day.weekday()))[0], relativedelta(weeks=1)
    first -= length * back
    return first, first + length - _TICK


def _parsed(text: str) -> tuple[datetime, datetime]:
    from dateutil import parser

    text = re.sub(r" ?(UTC|GMT) ?(?=[+-])", "", text)  # dateutil would read UTC+8 as -8.
    text = re.sub(r"(T[\d:.]+) (?=\d\d:?\d\d$)", r"\1+", text)  # A URL makes + a space.
    if not re.search(r"\d{4}", text):
        raise _Why("has no year of four digits" if re.search(r"\d", text) else "is no date")

    def read(default: datetime, dayfirst: bool = False) -> datetime:
        day_may_be_first = dayfirst and not text[:4].isdigit()
        return parser.parse(text, default=default, dayfirst=day_may_be_first, tzinfos=_zone)

    # What the text leaves out is filled with the least, and then with the most.
    first, last = read(datetime(1001, 1, 1)), read(datetime(1002, 12, 31, 23, 59, 59, 999_999))
    if first.year != last.year or first.year < 1970:
        raise _Why("has no year of four digits")
    if first != (other := read(datetime(1001, 1, 1), dayfirst=True)):
        raise _Why(f"could be {first.day} {first:%B} or {other.day} {other:%B}")
    return first, first if ":" in text else last


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:  # CST is both China's and Chicago's.
        raise _Why(f"names the zone {name}, and needs an offset in its place")
    return offset


def _whole(day: date) -> tuple[datetime, datetime]:
    return datetime.combine(day, time.min), datetime.combine(day, time.max)
