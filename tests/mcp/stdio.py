"""An MCP client before `signoff mcp`, or before another server."""

import asyncio
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
from mcp import Client, StdioServerParameters, types
from mcp.shared.message import SessionMessage

from tests.support.forks import python


def wrapping(server, *flags):
    return [sys.executable, "-m", "signoff", "mcp", "--wrap", shlex.join(map(str, server)), *flags]


async def change_roots(client, roots, *folders):
    roots[:] = folders
    await client.session.send_notification(types.RootsListChangedNotification())


async def said(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


def folders(site, *names):
    """Each has a file `note`, whose text is the folder's name."""
    for name in names:
        (site.folder / name).mkdir()
        (site.folder / name / "note").write_text(name)
    return [site.folder / name for name in names]


def client_of(site, command, roots=None, mode="legacy", extensions=None, **env):
    """`roots` is a list of folders, which the test may change."""

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=each.as_uri()) for each in roots])

    program, *words = map(str, command)
    where = {"env": site.env | env, "cwd": site.folder}
    if program == sys.executable:
        server = _forked(*words, **where)
    else:
        server = StdioServerParameters(command=program, args=words, **where)
    callback = None if roots is None else list_roots
    return Client(server, mode=mode, list_roots_callback=callback, extensions=extensions)


@asynccontextmanager
async def _forked(*arguments, **options):
    """A transport to a fork, which starts at once. Leaving it waits for the program's end."""
    process = python(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    to_client, incoming = anyio.create_memory_object_stream()
    outgoing, from_client = anyio.create_memory_object_stream()
    lines = asyncio.StreamReader(limit=2**24)
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(lines), process.stdout
    )

    async def read():
        with to_client:
            async for line in lines:
                message = types.jsonrpc_message_adapter.validate_json(line)
                await to_client.send(SessionMessage(message))

    async def write():
        async for sent in from_client:
            line = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()

    pumps = [asyncio.create_task(read()), asyncio.create_task(write())]
    try:
        with incoming, outgoing, from_client:
            yield incoming, outgoing
    finally:
        for pump in pumps:
            pump.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
        process.stdin.close()
        try:
            await asyncio.to_thread(process.wait, 60)
        finally:
            process.kill()
            pipe.close()
