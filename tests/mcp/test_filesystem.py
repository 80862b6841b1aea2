"""The MCP project's own `server-filesystem`, through a wrap. `make test-mcp`."""

import pytest

from tests.mcp.stdio import change_roots, client_of, folders, said, wrapping
from tests.support.processes import REPO

pytestmark = pytest.mark.npm

SERVER = REPO / ".tools/everything/node_modules/.bin/mcp-server-filesystem"


async def readable(site, client):
    texts = [
        await said(client, "read_text_file", path=str(site.folder / name / "note")) for name in "ab"
    ]
    return [text.split()[0] for text in texts if "Access denied" not in text]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("has_a_folder", [True, False])
async def test_it_refuses_what_is_outside_the_clients_roots(site, mode, has_a_folder):
    a, b = folders(site, "a", "b")
    command = wrapping([SERVER, *[site.folder] * has_a_folder], "--approve=write_file")
    async with client_of(site, command, roots := [a], mode) as client:
        assert await readable(site, client) == ["a"]
        for now in ([b], []):  # Given none, it keeps those that it had.
            await change_roots(client, roots, *now)
            assert await readable(site, client) == ["b"]


async def test_for_a_client_without_roots_it_keeps_to_its_command_line(site):
    a, _ = folders(site, "a", "b")
    async with client_of(site, wrapping([SERVER, a], "--approve=write_file")) as client:
        assert await readable(site, client) == ["a"]
