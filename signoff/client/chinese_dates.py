"""Chinese dates and spans, reworded as `dates.py` reads them. Other text passes unchanged."""

import re

_DIGITS = str.maketrans("〇零一二两兩三四五六七八九", "0012223456789")
_SIMPLIFIED = str.maketrans("個這週時鐘點號現過內", "个这周时钟点号现过内")
_WORDS = {
    "现在": "now",
    "今[天日]": "today ",
    "昨[天日]": "yesterday ",
    "前天": "the day before yesterday ",
    "明[天日]": "tomorrow ",
    "今年": "this year",
    "去年": "last year",
}
_UNITS = {
    "秒钟?": "sec",
    "分钟": "min",
    "小时|钟头": "hour",
    "天|日": "day",
    "周|星期|礼拜": "week",
    "月": "month",
    "季度?": "quarter",
    "年": "year",
}
_UNIT = f"个?({'|'.join(_UNITS)})"
_SPAN = re.compile(rf"(最近|近|过去|前)?(\d{{1,3}}(?:\.\d+)?|半){_UNIT}([以之]?[前内])?")
_TIME = re.compile(
    r"(凌晨|早上|上午|中午|下午|傍晚|晚上)? ?(\d\d?)(?:[点时](?:(\d\d?)分?|(半)|[整钟])?|:(\d\d))$"
)


def in_english(text: str, this_year: int) -> str:
    if text.isascii():
        return text
    text = re.sub(r"([1-9])?十([1-9])?", _tens, text.translate(_SIMPLIFIED).translate(_DIGITS))
    joined = text.replace(" ", "")
    if span := _SPAN.fullmatch(joined):
        before, number, unit, after = span.groups()
        # Alone, 3月 is March and 3日 is the third.
        if before or after or "个" in joined or unit not in ("月", "日", "年", "季", "季度"):
            return f"{number.replace('半', '0.5')} {_unit(unit)}" + " ago" * bool(before or after)
    if near := re.fullmatch(rf"(本|这|上)1?{_UNIT}", joined):
        return f"{'last' if near[1] == '上' else 'this'} {_unit(near[2])}"
    text = re.sub("^([今去])年(?=.)", lambda year: f"{this_year - (year[1] == '去')}年", text)
    if quarter := re.fullmatch(r"(\d{4})年?(?:第?(\d)季度?|q(\d))", text.replace(" ", "")):
        return f"{quarter[1]}-q{quarter[2] or quarter[3]}"
    text = _TIME.sub(_clock, text)
    for chinese, english in _WORDS.items():
        text = re.sub(f"^{chinese}", english, text)
    text = re.sub(r" ?[年月] ?(?=\d+(?![\d:]))", "-", text)
    return " ".join(re.sub("[年月日号]", " ", text).split())


def _tens(number: re.Match[str]) -> str:
    return f"{number[1] or 1}{number[2] or 0}"


def _unit(chinese: str) -> str:
    return next(english for forms, english in _UNITS.items() if re.fullmatch(forms, chinese))


def _clock(time: re.Match[str]) -> str:
    part, hour, minute = time[1], int(time[2]), time[3] or time[5] or (30 if time[4] else 0)
    if hour == 12 and part in ("凌晨", "晚上"):
        hour = 0 if part == "凌晨" else 24  # Which is refused: it is a time of the next day.
    elif hour < (11 if part == "中午" else 12) and part in ("中午", "下午", "傍晚", "晚上"):
        hour += 12
    return f" {hour}:{int(minute):02}"
