"""The routes under /api/views, which only the page uses."""

from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response

from signoff.client.open_requests import alive
from signoff.define.inputs import check_names
from signoff.errors import TemporalUnavailable
from signoff.events import RequestKind
from signoff.store import Db
from signoff.store.record import waiting
from signoff.web import access
from signoff.web.api import Id, download, sent_under
from signoff.web.gateway import TheCaller, TheGateway, guarded_router
from signoff.web.stream import EventStream
from signoff.web.views import changes, overview, screens, shapes
from signoff.web.views.reader import Reader

router = guarded_router("/api/views")
router.include_in_schema = False

Limit = Annotated[int, Query(ge=1, le=1000)]


@router.get("/changes", response_model=None)
async def watch(
    gateway: TheGateway,
    caller: TheCaller,
    asked: Request,
    watched: Annotated[changes.Watched, Depends()],
    accept: Annotated[str, Header()] = "",
) -> Response | shapes.Changes:
    """As a stream, or just once for a tab that has no connection to spare."""
    if accept != EventStream.media_type:
        return await changes.now(gateway, caller, watched)
    return EventStream(gateway, asked, None, changes.frames(gateway, caller, watched))


@router.get("/inbox")
async def show_inbox(
    gateway: TheGateway,
    caller: TheCaller,
    search: Annotated[str, Query(max_length=500)] = "",
    kind: RequestKind | None = None,
    tool: str | None = None,
    order: waiting.Order = "oldest",
    limit: Limit = 30,
) -> shapes.Inbox:
    check_names(tool=tool)

    def read(db: Db) -> shapes.Inbox:
        found = waiting.search(db, caller, search, kind, tool, order, limit)
        reader = Reader.of(db, caller, found.rows)
        cards = [reader.card(row) for row in found.rows]
        return shapes.Inbox(**vars(found), cards=cards)

    inbox = await gateway.store.read(read)
    shown = {card.run for card in inbox.cards}
    with suppress(TemporalUnavailable):
        if shown - await alive(gateway.services, shown):  # Each that was terminated is now ended.
            return await gateway.store.read(read)
    return inbox


@router.get("/chats/{session}")
async def show_chat(
    gateway: TheGateway, caller: TheCaller, session: Id, limit: Limit = 10, sent: str = ""
) -> shapes.Chat:
    """`sent` is the key of a message whose sender has had no reply."""

    def read(db: Db) -> shapes.Chat:
        has_it = sent_under(db, caller, session, sent)  # First, so that the chat shows it too.
        chat = screens.chat(db, caller, session, limit, gateway.served(db))
        chat.arrived = sent if has_it else None
        return chat

    return await gateway.store.read(read)


@router.get("/requests/{request}")
async def show_request(
    gateway: TheGateway, caller: TheCaller, request: Id, limit: Limit = 10
) -> shapes.RequestView:
    queue = gateway.services.task_queue
    return await gateway.store.read(screens.request, caller, request, limit, queue)


@router.get("/requests/{request}/runs/{run}/files/{file}", response_class=Response)
async def download_from_conversation(
    gateway: TheGateway, caller: TheCaller, request: Id, run: Id, file: Id
) -> Response:
    """A photo from an earlier turn belongs to a run that the approver cannot otherwise read."""
    await gateway.store.read(screens.check_run_led_to_request, caller, request, run)
    return await download(gateway, run, file)


@router.get("/runs/{run}")
async def show_timeline(gateway: TheGateway, caller: TheCaller, run: Id) -> shapes.Timeline:
    await gateway.store.read(access.readable_run, caller, run)
    queue, url = gateway.services.task_queue, gateway.client_for(caller).run(run).url
    return await gateway.store.read(screens.timeline, caller, run, queue, url)


@router.get("/overview")
async def show_overview(
    gateway: TheGateway,
    caller: TheCaller,
    days: Annotated[int, Query(ge=1, le=92)] = 14,
    utc_offset: Annotated[int, Query(ge=-840, le=840, description="In minutes.")] = 0,
) -> shapes.Overview:
    return await gateway.store.read(overview.read, caller, days, utc_offset)
