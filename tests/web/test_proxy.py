"""The page on PostgreSQL, with two gateways behind nginx as docs/operations.md sets it up."""

import os
import re
import shutil
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from signoff import Agent, tool
from signoff.store.people import tokens
from signoff.testing import call
from tests.support import on_postgresql
from tests.support.gateways import WORDS, Halting, http, url_of
from tests.support.postgres import free_port
from tests.support.processes import REPO
from tests.support.samples import PDF
from tests.web.test_page import CHROMIUM, button, chromium, say

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")

pytestmark = pytest.mark.skipif(
    not (NGINX and CHROMIUM) and os.environ.get("CI") != "true", reason="needs nginx and chromium"
)


def start_nginx(site, port, gateways):
    """Only the addresses differ from the documented settings."""
    [block] = re.findall(r"```nginx\n(.*?)```", (REPO / "docs/operations.md").read_text(), re.S)
    ports = iter([*gateways, port])
    block = re.sub(r"10\.0\.0\.\d:8000|(?<=listen )80", lambda _: f"127.0.0.1:{next(ports)}", block)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    # One process, so that killing it leaves nothing behind.
    main = "daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}"
    (site.folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {folders} {block} }}")
    return site.run(NGINX, "-e", "stderr", "-p", site.folder, "-c", "nginx.conf")


@on_postgresql
@pytest.mark.timeout(400)
async def test_a_conversation_goes_on_while_each_gateway_in_turn_is_killed(kit, site):
    paid, answer = [], Halting()

    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    def serve(port):
        return site.spawn("serve", "--agent=a", f"--port={port}", SIGNOFF_TASK_QUEUE=kit.task_queue)

    async def token(name, approver=False):
        return await kit.client._store.transact(tokens.create, name, approver)

    port, *ports = free_port(), free_port(), free_port()
    url, (left, right) = f"http://127.0.0.1:{port}", map(serve, ports)
    start_nginx(site, port, ports)
    model = kit.script(call("pay", amount=700), "About a day.", answer)
    await kit.host(Agent("a", "Help.", tools=[pay]))
    await url_of(left), await url_of(right)

    async with chromium() as window:
        ann, bob = await window.new_page(), await window.new_page()
        await ann.goto(f"{url}/?agent=a#token={await token('ann')}")
        await bob.goto(f"{url}/#token={await token('bob', approver=True)}")
        scan = {"name": "scan.pdf", "mimeType": "application/pdf", "buffer": PDF + b" " * 2_000_000}
        await ann.locator("input[type=file]").set_input_files(scan)
        await say(ann, "Pay me")
        await expect(ann.locator(".request")).to_contain_text("Waiting for approval")
        await bob.locator(".entry").click()
        await expect(bob.get_by_role("link", name="scan.pdf")).to_be_visible()

        left.kill()
        left.wait()
        await say(ann, "How long will it take?")
        await expect(ann.get_by_role("log")).to_contain_text("About a day.")
        await expect(bob.get_by_text("How long will it take?").first).to_be_visible()
        await button(bob, "Approve").click()
        await expect(ann.get_by_role("log")).to_contain_text(WORDS[58].strip())

        await url_of(serve(ports[0]))
        right.kill()
        right.wait()
        answer.go.set()
        await expect(ann.get_by_role("log")).to_contain_text("".join(WORDS).strip())
        await expect(bob.locator(".sheet > .request")).to_contain_text("Approved by bob")

    assert (paid, len(model.requests)) == ([700], 3)
    slashed = await kit.client.start("a", "Hi", id=f"{kit.task_queue}/1", user="ann")
    async with http(url, await token("ann")) as client:
        found = await client.get(f"/api/runs/{quote(slashed.id, safe='')}")
    assert found.json()["run"] == slashed.id
