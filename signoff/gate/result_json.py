"""From whatever a tool returns to JSON, with nothing cut and no `repr` in place of data.

pandas, polars and numpy are never imported: a value of theirs exists only if its tool loaded them.
pydantic is given only single values and its own models. Given more, it drops a named tuple's names
and one of two colliding keys, and draws on an iterator without end.
"""

import asyncio
import dataclasses
import enum
import inspect
import io
import json
import math
import re
import sys
import time
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Self

from pydantic_core import PydanticSerializationError, to_jsonable_python

from signoff.core.results import Result, problem
from signoff.core.state import Outcome
from signoff.define.files import File, over_the_limit
from signoff.text import clean, to_json
from signoff.withheld import withheld

MAX_RESULT_CHARACTERS = 10_000_000

_DEEPEST = 200
_MOST_BITS = 10_000
_BREATH_SECONDS = 0.002
_ELLIPSIS = re.compile(r"\.\.\.|…")
# How Python prints an object, and how pandas, polars, numpy and `reprlib` leave items out.
_NOT_THE_DATA = re.compile(
    r" at 0x[0-9a-f]+>|\[\d+ rows x \d+ columns\]|Length: \d+, dtype|[│┆] … "
    r"|\[[^\[\]]{1,200} \.\.\. [^\[\]]{1,200}\]|, \.\.\.[,\])}]"
)


class _NotJson(Exception):
    """Says why, as the end of a sentence about the value."""


class _TooLarge(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class _Pairs:
    """An object's keys and values. Keys may repeat, as the columns of a join do."""

    pairs: Iterable[tuple[Any, Any]]


@dataclasses.dataclass(frozen=True)
class _Items:
    """An array's items, which can be read again and run none of the tool's code."""

    items: Iterable[Any]


class _FileName(dict[str, Any]):
    """Stands for a file in the JSON. It keeps hold of the file, in case that is read again."""

    def __init__(self, file: File) -> None:
        super().__init__(file=file.name, media_type=file.media_type, size=len(file.data))
        self.file = file


class Reading:
    """One pass over a returned value. What an iterator in it raises is the tool's own error.

    Attributes:
        data: The value as JSON, but for any part that `problem` is about.
        files: The files in it, by id.
        problem: Why the first part that cannot be JSON cannot.
        too_large: It stopped at the limit, so there is no `data`.
        used_up: It drew from an iterator, so `returned` cannot be read again.
    """

    def __init__(self, returned: Any, stopped: Callable[[], bool] = lambda: False) -> None:
        self.returned = self.data = returned
        self.files: dict[str, File] = {}
        self.problem: str | None = None
        self.too_large = self.used_up = False
        self._stopped = stopped
        self._unread = not isinstance(returned, Outcome)
        self._may_wait = False
        self._characters = 0
        self._breathe_at = 0.0
        self._ancestors: set[int] = set()

    def now(self) -> Self:
        """Read it in this thread, to which a cursor may belong. What is async is left unread."""
        with suppress(StopIteration):
            steps = self._read_all()
            while True:
                steps.send(None)
        return self

    async def finish(self) -> Self:
        """Read whatever is still unread, letting other tasks run meanwhile."""
        self._may_wait = True
        if self._unread:
            await self._read_all()
        return self

    async def _read_all(self) -> None:
        self._unread, self.problem, self._characters = False, None, 0
        try:
            self.data = await self._read(self.data)
        except _TooLarge:
            self.data, self.too_large, self._unread = None, True, False

    async def _read(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            self._count(len(value))
            return value
        if value is None or kind is bool or (kind is int and value.bit_length() < _MOST_BITS):
            self._count((value or 0).bit_length() >> 2 or 1)
            return value
        if kind is float:
            self._count(3)
            return value if math.isfinite(value) else _not_finite(value)
        if isinstance(value, File | _FileName):
            file = value if isinstance(value, File) else value.file
            self.files[file.id] = file
            if over_the_limit(list(self.files.values())):
                raise _TooLarge
            return _FileName(file)
        if id(value) in self._ancestors:
            return self._refuse(value, "it contains itself")
        if len(self._ancestors) > _DEEPEST:
            return self._refuse(value, f"it is nested more than {_DEEPEST} deep")
        try:
            simpler = _simpler(value)
        except _NotJson as reason:
            return self._refuse(value, str(reason))
        except Exception as error:
            return self._refuse(value, f"reading it raised {withheld(error, 'reading a result')}")
        self._ancestors.add(id(value))
        try:
            if isinstance(simpler, _Pairs):
                return await self._object(simpler.pairs)
            if isinstance(simpler, _Items):
                return [await self._item(item) for item in simpler.items]
            return await (self._drawn(value) if simpler is value else self._read(simpler))
        finally:
            self._ancestors.remove(id(value))

    async def _item(self, value: Any) -> Any:
        self._count(2)
        if time.monotonic() > self._breathe_at:
            await asyncio.sleep(0)
            self._breathe_at = time.monotonic() + _BREATH_SECONDS
        return await self._read(value)

    async def _object(self, pairs: Iterable[tuple[Any, Any]]) -> Any:
        read = [[await self._item(key), await self._read(value)] for key, value in pairs]
        with suppress(TypeError):  # A key that is not JSON, as `problem` says.
            if len(named := {_key(key): value for key, value in read}) == len(read):
                return named
        return read  # As an object, one value would overwrite another.

    async def _drawn(self, lazy: Any) -> Any:
        if not self._may_wait and (inspect.isawaitable(lazy) or not isinstance(lazy, Iterable)):
            self._unread = True
            return self._refuse(lazy, "it has to be awaited")
        self.used_up = True
        self._check_wanted()
        if inspect.isawaitable(lazy):
            return await self._read(await lazy)
        items = []
        try:
            if isinstance(lazy, Iterable):
                for item in lazy:
                    items.append(await self._item(item))
                    self._check_wanted()
            else:
                async for item in lazy:
                    items.append(await self._item(item))
                    self._check_wanted()
        finally:  # One that was stopped halfway may hold a transaction open.
            if inspect.isgenerator(lazy):
                lazy.close()
            elif inspect.isasyncgen(lazy):
                await lazy.aclose()
        return items

    def _check_wanted(self) -> None:
        if self._stopped():
            raise TimeoutError("its iterator was stopped at the timeout")

    def _count(self, characters: int) -> None:
        """Counts low, so that only what is certain to pass the limit is stopped."""
        self._characters += characters
        if self._characters > MAX_RESULT_CHARACTERS:
            raise _TooLarge

    def _refuse(self, value: Any, reason: str) -> Any:
        """Reading goes on, since a write's iterator may have more to do."""
        name = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
        self.problem = self.problem or f"a value of type {name} cannot be JSON: {reason}"
        return value


def result_of(value: Any, *, final: bool = False, wrote: bool = True) -> Result:
    """A tool's return value, or a `Reading` of it. Its effect has already happened."""
    reading = value if isinstance(value, Reading) else Reading(value).now()
    done = "The action is done. Don't repeat it."
    if reading.problem and not reading.too_large:
        message = f"The tool returned, but {reading.problem}."
        if wrote:
            return problem("ok", "invalid_result", message, done)
        return problem("error", "invalid_result", message, "Nothing was changed. Tell the user.")
    if not reading.too_large:
        as_json = to_json(reading.data)
        text = clean(reading.returned) if isinstance(reading.returned, str) else as_json
        if len(text) <= MAX_RESULT_CHARACTERS:
            return Result("ok", text, final, json.loads(as_json), list(reading.files.values()))
    message = f"The result is over the limit of {MAX_RESULT_CHARACTERS:,} characters."
    if problem_with_files := over_the_limit(list(reading.files.values())):
        message = f"{problem_with_files}, which is more than a result can hold."
    if not wrote:
        return problem("error", "result_too_large", message, "Ask for less.")
    if reading.too_large and reading.used_up:
        done = "The action went that far, and was stopped there. Don't repeat it."
    return problem("ok", "result_too_large", message, done)


def _simpler(value: Any) -> Any:
    """One step towards JSON. An iterator or an awaitable comes back as it is."""
    kind = type(value)
    if kind is dict:
        return _Pairs(list(value.items()))
    if kind is list or kind is tuple:
        return _Items(value)
    if kind is _Pairs:
        return value
    if isinstance(value, BaseException):  # As `asyncio.gather(return_exceptions=True)` gives.
        return withheld(value, "something in a result")
    # By the value's own classes: a library that another thread is importing is still half made.
    for library in {base.__module__.partition(".")[0] for base in kind.__mro__} & set(_LIBRARIES):
        if (found := _LIBRARIES[library](sys.modules[library], value)) is not value:
            return found
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, type):
        raise _NotJson(f"it is the class {value.__name__}, and not an instance")
    if hasattr(kind, "__pydantic_serializer__"):
        return _model(value)
    if (names := _field_names(value)) is not None:
        held = value if isinstance(value, Sequence) else [getattr(value, name) for name in names]
        return _Pairs(list(zip(names, held, strict=True)))
    if isinstance(value, Mapping):
        return _Pairs(list(value.items()))
    if isinstance(value, Set):
        return sorted(value, key=lambda v: (0, v) if isinstance(v, int | float) else (1, str(v)))
    if isinstance(value, list | tuple | deque):
        return _Items(list(value))
    if isinstance(value, io.StringIO | io.BytesIO):  # Just written, it would read as empty.
        return value.getvalue()
    if isinstance(value, Iterator) or (inspect.isawaitable(value) and not isinstance(value, str)):
        return value
    return _leaf(value)


def _leaf(value: Any) -> Any:
    """A value that is none of the usual containers."""
    kind = type(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) and value.bit_length() >= _MOST_BITS:
        raise _NotJson("it has over 3,000 digits")
    if isinstance(value, int | float):
        return float(value) if isinstance(value, float) else int(value)
    if isinstance(value, memoryview):
        return bytes(value)
    for method in ("to_pylist", "as_py", "tolist"):  # Arrow, tensors and `array.array`.
        if hasattr(kind, method):
            return getattr(value, method)()
    with suppress(PydanticSerializationError):  # Dates, decimals, bytes, paths and the like.
        return to_jsonable_python(value, bytes_mode="base64")
    if (text := _own_text(value)) is not None:
        return text
    if hasattr(kind, "to_dict"):
        return value.to_dict()
    if issubclass(kind, Iterable | AsyncIterable) and not hasattr(kind, "attrib"):  # Not XML.
        if not hasattr(kind, "keys"):
            return value
        held = value.values() if hasattr(kind, "values") else value  # A database's row.
        return _Pairs(list(zip(value.keys(), held, strict=True)))
    raise _NotJson("it is no kind of data, and has no __str__ that shows it whole")


def _own_text(value: Any) -> str | None:
    kind: Any = type(value)
    if kind.__str__ is object.__str__ or hasattr(kind, "shape"):
        return None
    text = str(value)
    holds_items = hasattr(kind, "__len__") or hasattr(kind, "__iter__")
    return None if _NOT_THE_DATA.search(text) or (holds_items and _ELLIPSIS.search(text)) else text


def _field_names(value: Any) -> Sequence[str] | None:
    kind = type(value)
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    if hasattr(kind, "__attrs_attrs__") and _own_text(value) is None:
        return [field.name for field in kind.__attrs_attrs__]
    if isinstance(value, SimpleNamespace):
        return list(vars(value))
    if hasattr(kind, "_asdict") and hasattr(kind, "_fields"):  # A named tuple, or SQLAlchemy's row.
        return list(value._fields)
    return getattr(kind, "__struct_fields__", None)  # msgspec.


def _model(model: Any) -> Any:
    """As its own serializers say. Iterators are kept from pydantic, which knows no limit."""
    fields = type(model).__pydantic_fields__
    held = {name: getattr(model, name, None) for name in fields}
    held |= getattr(model, "__pydantic_extra__", None) or {}
    apart = {name: value for name, value in held.items() if _holds_lazy(value)}
    if apart and getattr(model, "__pydantic_root_model__", False):
        return model.root
    options = {"by_alias": True, "exclude": set(apart) or None, "warnings": False}
    dump = model.__pydantic_serializer__.to_python
    try:
        dumped = dump(model, mode="json", **options)
    except Exception:  # It holds something that pydantic doesn't know, such as a frame.
        dumped = dump(model, mode="python", **options)
    for name, value in apart.items():
        if (field := fields.get(name)) is None or not field.exclude:
            dumped[(field and field.serialization_alias) or name] = value
    return dumped


def _holds_lazy(value: Any) -> bool:
    if isinstance(value, Iterator | AsyncIterable | File):
        return True
    if isinstance(value, dict):
        return any(map(_holds_lazy, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_lazy, value))
    names = getattr(type(value), "__pydantic_fields__", None) or _field_names(value) or ()
    return any(_holds_lazy(getattr(value, name, None)) for name in names)


def _pandas(pandas: Any, value: Any) -> Any:
    if value is pandas.NaT or value is pandas.NA:
        return None
    if isinstance(value, pandas.Timestamp | pandas.Timedelta) and value.as_unit("us") != value:
        return value.isoformat()  # Python's own types stop at microseconds.
    if not isinstance(value, pandas.DataFrame | pandas.Series):
        return value
    index = value.index
    only_numbered = index.names == [None] and index.equals(pandas.RangeIndex(len(index)))
    if isinstance(value, pandas.Series):
        items = value.array
        return _Items(items) if only_numbered else _Pairs(zip(index, items, strict=True))
    columns = list(value.items())
    if not only_numbered:
        levels = enumerate(index.names)
        columns[:0] = [(name or "index", index.get_level_values(n)) for n, name in levels]
    names = [name for name, _ in columns]
    return _rows(names, zip(*(column.array for _, column in columns), strict=True))


def _polars(polars: Any, value: Any) -> Any:
    if isinstance(value, polars.LazyFrame):
        return value.collect()
    if not isinstance(value, polars.DataFrame | polars.Series):
        return value
    frame = value.to_frame() if isinstance(value, polars.Series) else value
    frame = frame.with_columns(polars.selectors.datetime("ns").dt.to_string("iso:strict"))
    if isinstance(value, polars.Series):
        return _Items(frame.to_series())
    return _rows(frame.columns, frame.iter_rows())


def _rows(names: list[Any], rows: Iterable[tuple[Any, ...]]) -> _Items:
    return _Items(_Pairs(zip(names, row, strict=True)) for row in rows)


def _numpy(numpy: Any, value: Any) -> Any:
    if isinstance(value, numpy.ndarray):
        if getattr(value, "mask", None) is not None and not value.ndim and value.mask.all():
            return None
        # Not `tolist()`, which turns nanosecond dates into integers.
        array = numpy.asarray(value) if isinstance(value, numpy.matrix) else value
        return _Items(array) if array.ndim else array[()]
    if not isinstance(value, numpy.generic):
        return value
    if isinstance(value, numpy.datetime64 | numpy.timedelta64):
        return None if numpy.isnat(value) else str(value)
    if isinstance(value, numpy.floating):  # By its digits: a float32's 0.1 is no 0.10000000149.
        return float(str(value)) if value.itemsize <= 8 else str(value)
    if value.dtype.names:
        return _Pairs([(name, value[name]) for name in value.dtype.names])
    return value.item()


_LIBRARIES = {"pandas": _pandas, "polars": _polars, "numpy": _numpy}


def _not_finite(number: float) -> str | None:
    """JSON has neither. NaN is how frames say that a value is missing."""
    return None if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _key(key: Any) -> str:
    if isinstance(key, list):
        return ",".join(map(_key, key))
    return clean(key) if isinstance(key, str) else "None" if key is None else to_json(key)
