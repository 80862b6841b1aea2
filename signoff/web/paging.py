"""A list is a plain JSON array. If there is more, the `Link` header says where."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request, Response

T = TypeVar("T")


@dataclass
class _Page:
    request: Request
    response: Response
    limit: Annotated[int, Query(ge=1, le=500)] = 100

    @property
    def wanted(self) -> int:
        """One more than fits, which shows whether there is a next page."""
        return self.limit + 1

    def of(self, found: Sequence[T], next: Callable[[T], dict[str, Any]]) -> list[T]:
        """`next` turns this page's last item into the next page's parameters."""
        if len(found) > self.limit:
            url = self.request.url.include_query_params(**next(found[self.limit - 1]))
            self.response.headers["Link"] = f'<{url}>; rel="next"'
        return list(found[: self.limit])

    def sliced(self, everything: Sequence[T], offset: int) -> list[T]:
        return self.of(everything[offset:], lambda _: {"offset": offset + self.limit})


Page = Annotated[_Page, Depends()]
