"""`codec`."""

from __future__ import annotations

import logging
import signal
from typing import Annotated

from typer import Option

from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import say
from signoff.errors import SignoffError

with lazy_imports():
    import asyncio

    from signoff.temporal import encryption
    from signoff.temporal.connect import web_ui
    from signoff.web.codec import build_app, origins_of
    from signoff.web.server import listening


async def codec(
    port: Annotated[
        int, Option(min=0, max=65535, help="On 127.0.0.1. 0 takes any free one.")
    ] = 8234,
) -> None:
    """Let Temporal's UI read encrypted histories, until Ctrl-C or SIGTERM."""
    if not (keys := encryption.keys()):
        message = f"{encryption.VARIABLE} is not set. Give this command the workers' keys."
        raise SignoffError("invalid_setting", message)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%F %T")
    ui, stop = await web_ui(), asyncio.Event()
    app = build_app(encryption.Codec(keys), origins_of(ui) if ui else [])
    async with listening(app, "127.0.0.1", port, "--port") as url:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        say("Serving on ", (url, "cyan"), f", with {encryption.named(keys)}.")
        if ui:
            say("Open ", (ui, "cyan"), ". Once for each browser: click the glasses at the top,")
            say(f'choose "Use my browser setting", enter {url} and reload.')
        else:
            say("No web page is let in. For Temporal's UI, set SIGNOFF_TEMPORAL_UI to its address.")
        say(f"For Temporal's command line, add: --codec-endpoint {url}")
        say(("Any user of this machine can decrypt through it. Ctrl-C stops.", "dim"))
        await stop.wait()
