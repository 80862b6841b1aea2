"""Three worker processes, whose calls wait in a guard until they are all let go."""

from contextlib import AsyncExitStack, asynccontextmanager
from itertools import cycle

from signoff import connect
from signoff.store.record import past_calls
from tests.support import until
from tests.support.crash_app import lines


class Race:
    def __init__(self, folder, agent, clients):
        self._folder, self._agent, self._clients = folder, agent, cycle(clients)
        (folder / "release").touch()
        (folder / "go").touch()

    @classmethod
    @asynccontextmanager
    async def open(cls, site, temporal, agent):
        async with AsyncExitStack() as stack:
            clients, url = [], site.env["SIGNOFF_DATABASE_URL"]
            # A task queue for each worker, so that each is certain to get its share.
            for queue in (f"{site.task_queue}-{number}" for number in range(3)):
                site.spawn("worker", f"tests.support.crash_app:{agent}", SIGNOFF_TASK_QUEUE=queue)
                opening = connect(temporal, database_url=url, task_queue=queue)
                clients.append(await stack.enter_async_context(opening))
            await until(lambda: site.client._store.read(past_calls.hosted))  # Rules need that.
            yield cls(site.folder, agent, clients)

    async def call(self, tool, **arguments):
        return await next(self._clients).call(self._agent, tool, arguments)

    async def start(self, tool, each_arguments):
        """Returns the runs, the moment that they have been let go."""
        ready, go = self._folder / "ready", self._folder / "go"
        ready.unlink(missing_ok=True)
        go.unlink()
        runs = [await self.call(tool, **arguments) for arguments in each_arguments]
        await until(lambda: len(dict(map(str.split, lines(ready)))) == len(runs), 150)
        assert len({line.split()[1] for line in lines(ready)}) == 3
        go.touch()
        return runs
