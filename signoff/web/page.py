"""The routes under /api/views, which only the page uses."""

import asyncio
from collections.abc import Mapping
from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response
from pydantic import BaseModel

from signoff.client import access, dates
from signoff.client.views import changes, rules, screens, shapes
from signoff.events import RequestKind
from signoff.web import stream
from signoff.web.routing import Id, TheCaller, TheGateway, download, guarded_router

router = guarded_router("/api/views")
router.include_in_schema = False

Limit = Annotated[int, Query(ge=1, le=1000)]


async def _shown(view: BaseModel) -> Response:
    """For a screen that may have one call's arguments in many places."""
    return Response(await asyncio.to_thread(shapes.as_json, view), media_type="application/json")


@router.get("/changes", response_model=None)
async def watch(
    gateway: TheGateway,
    caller: TheCaller,
    asked: Request,
    watched: Annotated[changes.Watched, Depends()],
    accept: Annotated[str, Header()] = "",
) -> Response | changes.Changes:
    """As a stream, or just once for a tab that has no connection to spare."""
    if accept != stream.MEDIA_TYPE:
        return await changes.now(caller, watched)
    marks = changes.follow(caller, watched)
    return stream.EventStream(
        gateway, asked, None, marks, lambda m: stream.frame(m.model_dump_json())
    )


@router.get("/inbox")
async def show_inbox(
    caller: TheCaller,
    search: Annotated[str, Query(max_length=500)] = "",
    kind: RequestKind | None = None,
    tool: str | None = None,
    order: screens.InboxOrder = "oldest",
    limit: Limit = 30,
) -> shapes.Inbox:
    return await screens.inbox(caller, search, kind, tool, order, limit)


@router.get("/chats/{session}")
async def show_chat(
    gateway: TheGateway, caller: TheCaller, session: Id, limit: Limit = 10, sent: str = ""
) -> Response:
    served = await gateway.served()
    return await _shown(await caller.read(screens.chat, session, limit, sent, served))


@router.get("/requests/{request}")
async def show_request(caller: TheCaller, request: Id, limit: Limit = 10) -> Response:
    queue = caller.services.task_queue
    return await _shown(await caller.read(screens.request, request, limit, queue))


@router.get("/requests/{request}/runs/{run}/files/{file}", response_class=Response)
async def download_for_request(caller: TheCaller, request: Id, run: Id, file: Id) -> Response:
    return download(await caller.read(access.file, run, file, request))


@router.get("/runs/{run}")
async def show_timeline(caller: TheCaller, run: Id) -> Response:
    url = (await caller.run(run)).url
    return await _shown(await caller.read(screens.timeline, run, caller.services.task_queue, url))


@router.get("/labels/{agent}")
async def show_labels(
    gateway: TheGateway, caller: TheCaller, agent: Id
) -> Mapping[str, Mapping[str, str]]:
    is_served = agent in await gateway.served()
    return await caller.read(screens.labels, agent, caller.services.task_queue, is_served)


@router.get("/overview")
async def show_overview(
    caller: TheCaller,
    days: Annotated[int, Query(ge=1, le=92)] = 14,
    timezone: str = "UTC",
) -> shapes.Overview:
    return await caller.read(screens.overview, days, dates.zone_named(timezone))


@router.get("/rules")
async def show_rules(caller: TheCaller, versions: Limit = 5, standing: Limit = 30) -> shapes.Rules:
    return await rules.screen(caller, versions, standing)


@router.get("/rules/{version}")
async def show_version(caller: TheCaller, version: int) -> shapes.Changed:
    return await rules.changed(caller, version)
