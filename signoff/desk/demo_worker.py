"""The worker of `signoff demo --web`. It hosts both agents until it is killed."""

import asyncio
from dataclasses import replace
from functools import partial

from signoff import Worker
from signoff.desk import open_desk, stand_in
from signoff.desk.payables import gullible, payables
from signoff.testing import ScriptedModel

READY = "Hosting both agents."


async def host() -> None:
    # Scripted whatever SIGNOFF_MODEL says, since a real model might not obey the invoice.
    with ScriptedModel(partial(stand_in.reply, script=gullible), name="stand-in") as scripted:
        async with (
            open_desk() as (desk, deps),
            Worker([desk, replace(payables, model=scripted.model)], deps),
        ):
            print(READY, flush=True)
            await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(host())
