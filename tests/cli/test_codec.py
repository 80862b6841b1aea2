"""`signoff codec`, and what the command line says of keys."""

import asyncio
import json
import re
import subprocess

import httpx2
import pytest
from playwright.async_api import expect

from signoff import Agent, Approval, SignoffError, Worker, connect, settings, tool
from signoff.temporal import embedded
from signoff.testing import ScriptedModel, call
from signoff.web.codec import origins_of
from tests.support import next_event, until
from tests.support.keys import KEY, NEW, OLD, WRONG, id_of
from tests.support.terminals import signoff
from tests.web.test_page import chromium
from tests.web.test_page import pytestmark as needs_chromium


@tool(approval=Approval(summary="Pay {to}"))
def pay(to: str) -> str:
    return "Paid."


async def serving(site, **env):
    process = site.spawn("codec", "--port", "0", **env)
    found = await until(lambda: re.search(r"Serving on (\S+),", process.log.read_text()))
    return process, found[1]


@pytest.mark.parametrize(
    ("ui", "origins"),
    [
        ("http://127.0.0.1:8233", ["http://127.0.0.1:8233", "http://localhost:8233"]),
        ("HTTPS://Temporal.example.com:443/ui", ["https://temporal.example.com"]),
        ("http://[::1]:8233", ["http://[::1]:8233"]),
    ],
)
def test_the_uis_origin_is_as_a_browser_writes_it(ui, origins):
    assert origins_of(ui) == origins


@pytest.mark.parametrize("ui", ["localhost:8233", "*", "http://host:port", "http://"])
def test_what_is_no_address_lets_no_page_in(ui):
    with pytest.raises(SignoffError, match="SIGNOFF_TEMPORAL_UI"):
        origins_of(ui)


async def test_it_answers_only_the_ui_and_programs_on_this_machine(site):
    assert KEY in (await signoff(site, "codec", "--port", "0")).stderr
    process, url = await serving(site, **{KEY: NEW, "SIGNOFF_TEMPORAL_UI": "http://localhost:9/"})
    _, other = await serving(site, **{KEY: WRONG})
    plain = {"payloads": [{"metadata": {"encoding": "anNvbi9wbGFpbg=="}, "data": "Njgw"}]}
    ui = {"Origin": "http://127.0.0.1:9"}
    async with httpx2.AsyncClient(trust_env=False) as http:
        secret = (await http.post(f"{url}/encode", json=plain)).json()
        read = await http.post(f"{url}/decode", json=secret, headers=ui)
        assert read.json()["payloads"][0]["data"] == "Njgw" != secret["payloads"][0]["data"]
        assert read.headers["access-control-allow-origin"] == ui["Origin"]

        strangers = [{"Origin": each} for each in ("http://localhost:90", "null", "")]
        for headers in [*strangers, {"Host": "localhost.example.com"}]:
            for method, path in [("POST", "decode"), ("POST", "encode"), ("OPTIONS", "decode")]:
                refused = await http.request(method, f"{url}/{path}", json=secret, headers=headers)
                assert refused.status_code == 403
                assert "access-control-allow-origin" not in refused.headers
        for body in (b"", b"[1]", b"\xff", b'{"payloads": 1}'):
            assert (await http.post(f"{url}/decode", content=body)).status_code == 400
        assert (await http.post(f"{other}/decode", json=secret, headers=ui)).status_code == 403
        assert id_of(NEW) in (await http.post(f"{other}/decode", json=secret)).text

    process.terminate()
    assert await asyncio.to_thread(process.wait) == 0
    assert "set SIGNOFF_TEMPORAL_UI" in process.log.read_text()


async def approve_in(page, request):
    await page.get_by_role("button", name="More Actions").click()
    await page.get_by_text("Send a Signal").locator("visible=true").first.click()
    dialog = page.locator("dialog[open]")
    await dialog.locator(".cm-content").fill(json.dumps({"request": request, "by": "li"}))
    if await (name := dialog.locator("#signal-name")).count():
        await name.fill("approve")
    else:  # It can read the list of signals.
        await dialog.locator("button:has(#signal-select)").click()
        await page.get_by_role("option", name="approve").click()
    await dialog.get_by_role("button", name="Submit").click()


@needs_chromium
async def test_temporals_ui_and_command_line_read_and_decide_a_run(site, monkeypatch):
    monkeypatch.setenv(KEY, NEW)
    server = embedded.ensure(settings.home(), durable=False)

    def temporal(*arguments):
        command = [embedded.binary(), "workflow", *arguments, "--address", server.address]
        return asyncio.to_thread(subprocess.check_output, [*command, "-w", run.id], text=True)

    try:
        _, url = await serving(site, **{KEY: NEW, "TEMPORAL_ADDRESS": ""})
        with ScriptedModel(*(call("pay", to=f"Acme {n}") for n in range(3)), "Done.") as model:
            agent = Agent("a", "", tools=[pay], model=model.model)
            async with Worker(agent), connect() as client, chromium() as browser:
                run, page = await client.start(agent, "Settle invoice 7."), await browser.new_page()
                opened = await next_event(run, "request_opened")
                await page.goto(run.url.replace("127.0.0.1", "localhost"))
                await approve_in(page, opened.request)
                opened = await next_event(run, "request_opened", opened.seq)
                await expect(page.get_by_text("Settle invoice")).to_have_count(0)

                await page.get_by_role("button", name=re.compile("Codec Server")).click()
                await page.get_by_text("Use my browser setting").click()
                await page.locator("dialog[open] textarea").fill(url)
                await page.get_by_role("button", name="Apply").click()
                await page.reload()
                await expect(page.get_by_text("pay only asked: waits for").first).to_be_visible()
                await page.get_by_role("tab", name="User Metadata").click()
                for number, words in enumerate(["a: Settle invoice 7.", "Pay Acme 1"]):
                    shown = page.locator("iframe").nth(number).content_frame
                    await expect(shown.get_by_text(words)).to_be_visible()
                await approve_in(page, opened.request)

                opened = await next_event(run, "request_opened", opened.seq)
                body = json.dumps({"request": opened.request, "by": "li"})
                await temporal("signal", "--name", "approve", "--input", body)
                assert "Done." in await temporal("result", "--codec-endpoint", url)
                assert "Done." not in await temporal("result")
    finally:
        embedded.stop(settings.home())


async def test_the_log_and_doctor_say_who_lacks_which_key(site, temporal, monkeypatch):
    async def doctor(keys):
        said = (await signoff(site, "doctor", **{KEY: keys})).stdout
        assert not any(key[:12] in said for key in (NEW, OLD, WRONG))
        return "\n".join(re.findall(r"^. Keys .*", said, re.M))

    monkeypatch.setenv(KEY, OLD)
    where = {"database_url": site.env["SIGNOFF_DATABASE_URL"], "task_queue": site.task_queue}
    async with connect(temporal, **where) as client:
        await client.start("desk", "Refund 680 for order 12345, it broke.", user="zhangsan")
    lacks = f"lacks key {id_of(OLD)}, which is needed by 1 open run"
    assert re.fullmatch(f"✗ Keys +This command has no key, and {lacks}.*", await doctor(""))

    worker = site.spawn("worker", **{KEY: NEW})
    await until(lambda: "A run waits" in worker.log.read_text())
    assert re.fullmatch(f"✗ Keys +Worker .* and {lacks}.*{KEY}.", await doctor(f"{NEW},{OLD}"))
    worker.terminate()
    await asyncio.to_thread(worker.wait)
    [warning] = [line for line in worker.log.read_text().splitlines() if " INFO " not in line]
    assert id_of(OLD) in warning and KEY in warning

    assert re.match(f"✓.*{id_of(OLD)}.* 0 workers and 1 open run", await doctor(f"{NEW},{OLD}"))
    assert re.match("✗.*openssl rand", await doctor(NEW[:30]))
