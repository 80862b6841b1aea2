"""One attempt, through the real client and over HTTP."""

import asyncio
import copy
import json
import socket
import sys
import traceback
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import pytest

from signoff.define.model import Model, ModelRequest, Reply, ToolCall, model_named
from signoff.events import Usage
from signoff.testing.scripted import ScriptedModel
from signoff.wire import ModelFault, to_stored
from signoff.wire.address import address
from signoff.wire.chat import build_body
from tests.wire import APIS, DONE, chunk, error, fault_of, text
from tests.wire.conftest import HELLO
from tests.wire.events import message, output, response, said, thinking, thought

MODEL = Model("m", base_url="http://127.0.0.1:1/v1")
NO_PARAMETERS = {"type": "object", "properties": {}}
TOOL = {"type": "function", "function": {"name": "get_time", "parameters": NO_PARAMETERS}}


@asynccontextmanager
async def raw_server(*events, then="end"):
    """Streams `events`, then ends, hangs or keeps alive. Notes each request's peer and head."""
    seen, tasks = [], []

    def send(writer, event):
        data = f"{event if isinstance(event, str) else 'data: ' + json.dumps(event)}\n\n".encode()
        writer.write(b"%x\r\n%b\r\n" % (len(data), data))

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode().lower():
                seen.append((writer.get_extra_info("peername"), head))
                await reader.readexactly(int(head.split("content-length:")[1].split()[0]))
                writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
                for event in events:
                    send(writer, event)
                while then == "keep alive":
                    send(writer, ": ping")
                    send(writer, chunk(content=""))
                    await writer.drain()
                    await asyncio.sleep(0.01)
                if then == "end":
                    writer.write(b"0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield Model("m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"), seen
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)


async def test_settings_and_content_parts_reach_the_server(complete):
    parts = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]
    messages = [{"role": "user", "content": parts}, {"role": "user", "content": "\0\ud83d"}]
    with ScriptedModel("Hi") as server:
        model = replace(server.model, temperature=0, max_tokens=9, extra_body={"seed": 1})
        await complete(model, ModelRequest(messages, [TOOL]))
    assert server.requests == [
        {
            "model": "scripted",
            "messages": [messages[0], {"role": "user", "content": "\0\ufffd"}],
            "tools": [TOOL],
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": 0,
            "max_tokens": 9,
            "seed": 1,
        }
    ]


async def test_calls_share_a_connection_and_each_brings_its_own_key(complete, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-this-one")
    async with raw_server(*text("Hi"), DONE) as (model, seen):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.base_url}/v1?tenant=a")
        model = Model("m", api_key_env="MY_KEY", headers={"X-Team": "b"}, query={"v": "c"})
        await complete(model)
        monkeypatch.setenv("MY_KEY", "mine\n")
        await complete(model)
    (first_peer, first), (second_peer, second) = seen
    assert first_peer == second_peer
    assert first.startswith("post /v1/chat/completions?tenant=a&v=c ") and "x-team: b" in first
    assert "authorization" not in first
    assert "authorization: bearer mine\r\n" in second


@pytest.mark.parametrize("api", APIS)
def test_an_apis_own_key_is_not_sent_to_another_provider(api, monkeypatch):
    def key(url=None, **options):
        return address(Model("m", api=api, base_url=url, **options)).headers.get("Authorization")

    for sdk in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{sdk}_API_KEY", "own")
        monkeypatch.setenv(f"{sdk}_BASE_URL", "https://own.example/v1")
    assert key("https://other.example/v1") is None
    assert key("https://other.example/v1", api_key_env="OPENAI_API_KEY") == "Bearer own"
    assert {key(), key("https://own.example/v1/"), key("http://localhost:1/v1")} == {"Bearer own"}


async def test_a_provider_that_was_sent_no_key_gets_the_remedy_named(complete, monkeypatch):
    monkeypatch.setattr("signoff.wire.address._LOOPBACK", ())
    with ScriptedModel({"status": 401}) as server:
        fault = await fault_of(complete(Model("m", base_url=server.url)))
    assert "Model(api_key_env=)" in fault.reason


@pytest.mark.parametrize("then", ["hang", "keep alive"])
@pytest.mark.parametrize(
    "api, events",
    [
        ("chat", text("It")),
        ("responses", response(output("It"))[:3]),
        ("anthropic", message(said("It"))[:3]),
    ],
)
async def test_a_stream_that_says_nothing_more_times_out(complete, api, events, then):
    async with raw_server(*events, then=then) as (model, _):
        fault = await fault_of(complete(replace(model, api=api, idle_timeout=0.1)))
    assert fault.transient and not fault.void and "idle_timeout" in fault.reason


@pytest.mark.parametrize(
    "api, events",
    [
        ("chat", [chunk(role="assistant", content="")]),
        ("responses", response(thought("Hm."))[:3]),
        ("anthropic", message(thinking("Hm."))[:3]),
    ],
)
async def test_a_model_that_thinks_in_silence_has_a_limit_of_its_own(complete, api, events):
    async with raw_server(*events, then="hang") as (model, _):
        model = replace(model, api=api, idle_timeout=0.05, first_token_timeout=0.5)
        fault = await fault_of(complete(model))
    assert fault.transient and "silent for 0.5 s. Raise first_token_timeout" in fault.reason


@pytest.mark.parametrize("api", APIS)
async def test_the_environments_headers_go_only_to_its_own_endpoint(complete, monkeypatch, api):
    sdk = "ANTHROPIC" if api == "anthropic" else "OPENAI"
    monkeypatch.setenv("OPENAI_ORG_ID", "hush-org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "hush-project")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "hush-token")
    monkeypatch.setenv(f"{sdk}_CUSTOM_HEADERS", "x-gateway-key: hush-custom")
    async with raw_server() as (model, seen):
        await fault_of(complete(Model("m", api=api, base_url=model.base_url)))
        monkeypatch.setenv(f"{sdk}_BASE_URL", model.base_url)
        await fault_of(complete(Model("m", api=api)))
    (_, elsewhere), (_, own) = seen
    assert "hush" not in elsewhere and "unused" not in elsewhere
    assert own.count("hush") == (1 if api == "anthropic" else 3)


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/messages"])
async def test_anthropics_wire_reads_its_own_variables(complete, monkeypatch, tail):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "mine")
    async with raw_server(*message(said("Hi"))) as (model, seen):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.base_url + tail)
        assert (await complete(model_named("anthropic:m"))).text == "Hi"
    head = seen[0][1]
    assert head.startswith("post /v1/messages ") and "anthropic-version: " in head
    assert "x-api-key: mine" in head and "bearer mine" in head and "hush" not in head


async def test_a_missing_extra_is_named(complete, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    fault = await fault_of(complete(Model("m", api="anthropic")))
    assert "[anthropic]" in fault.reason and not fault.transient


async def test_an_attempt_has_a_limit_of_its_own(complete):
    async with raw_server(then="keep alive") as (model, _):
        fault = await fault_of(complete(replace(model, timeout=0.1)))
    assert fault.transient and "after 0.1 s" in fault.reason


async def test_a_finished_reply_does_not_wait_for_the_server_to_close(complete):
    async with raw_server(*text("Hi"), DONE, then="keep alive") as (model, _):
        assert (await complete(replace(model, idle_timeout=900))).text == "Hi"


async def test_a_cancelled_attempt_is_not_a_fault(complete):
    async with raw_server(then="hang") as (model, _):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(complete(model), 0.1)


@pytest.mark.parametrize("api", APIS)
async def test_a_server_that_is_down_is_named(complete, api):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"
        fault = await fault_of(
            complete(Model("m", api=api, base_url=f"http://me:secret@{host}/v1"))
        )
    assert fault.transient and f"Cannot connect to {host}" in fault.reason


@pytest.mark.parametrize(
    "settings, key, mentions",
    [
        ({"base_url": None}, "", "Set OPENAI_API_KEY"),
        ({"base_url": "localhost:1"}, "", "base_url is not a URL"),
        ({"base_url": "http://127.0.0.1:port"}, "", "base_url is not a URL"),
        ({}, "“quoted”", "OPENAI_API_KEY holds"),
        ({"headers": {"X-Team": "a\nb"}}, "", "X-Team holds"),
    ],
)
def test_a_bad_setting_is_a_permanent_fault_that_names_it(monkeypatch, settings, key, mentions):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(ModelFault, match=mentions) as caught:
        address(replace(MODEL, **settings))
    assert not caught.value.transient


def test_a_key_given_in_place_of_its_variable_is_refused_and_not_quoted():
    with pytest.raises(ValueError, match="name of a variable") as caught:
        Model("m", api_key_env="sk-hush")
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("status", [200, 401])
async def test_a_fault_holds_no_secret_that_the_server_echoed(complete, monkeypatch, status, api):
    monkeypatch.setenv("SIGNOFF_SCRIPTED_KEY", "hush-key")
    with ScriptedModel(error(status, "Got hush-key, hush-header, hush-query."), api=api) as server:
        model = replace(
            server.model, headers={"X-Auth": "Bearer hush-header"}, query={"key": "hush-query"}
        )
        fault = await fault_of(complete(model))
    assert "Got ***, ***, ***." in fault.reason
    assert fault.__context__ is None
    assert "hush" not in "".join(traceback.format_exception(fault))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("status", [200, 302, 502])
async def test_a_page_in_place_of_a_reply_is_quoted(complete, api, status):
    page = {"status": status, "body": "<html>\n<h1>Please log in</h1>\n</html>"}
    with ScriptedModel(page, api=api) as server:
        assert "It said: Please log in" in (await fault_of(complete(server.model))).reason


async def test_a_failed_attempt_reports_its_usage(complete):
    usage = {"usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    with ScriptedModel({"sse": [chunk("length"), usage, DONE]}) as server:
        assert (await fault_of(complete(server.model))).usage == Usage(5, 2, 7)


async def test_a_refused_field_stays_out_for_that_model_alone(complete):
    def answer(request):
        refused = request["model"] == "scripted" and "max_tokens" in request
        return error(400, "Use 'max_completion_tokens' instead.") if refused else "Hi"

    with ScriptedModel(answer) as server:
        model = replace(server.model, max_tokens=9)
        fault = await fault_of(complete(model))
        await complete(model, without=[fault.drop])
        await complete(model)
        await complete(replace(model, name="other"))
    assert [each.get("max_completion_tokens") for each in server.requests] == [None, 9, 9, None]


def test_a_response_format_is_sent_only_when_no_tool_is_on_offer():
    typed = replace(HELLO, output_schema={"type": "object"})
    sent = build_body(MODEL, typed).fields["response_format"]
    assert sent["json_schema"]["schema"] == {"type": "object"}
    assert "response_format" not in build_body(MODEL, typed, ["response_format"]).fields
    assert "response_format" not in build_body(MODEL, replace(typed, tools=[TOOL])).fields


def sent(model, *messages, without=()):
    before = copy.deepcopy(messages)
    body = build_body(model, ModelRequest(messages), without)
    assert messages == before
    return body.fields["messages"]


def test_unknown_fields_go_back_to_their_model_and_to_no_other():
    call = ToolCall("a", "get_time", "{ }", {"extra_content": "signed"})
    stored = to_stored(Reply(calls=[call], extra={"reasoning_content": "Hm."}), MODEL)
    plain = {"id": "a", "type": "function", "function": {"name": "get_time", "arguments": "{ }"}}
    turn = {"role": "assistant", "content": "", "tool_calls": [plain]}

    signed = {**turn, "tool_calls": [{**plain, "extra_content": "signed"}]}
    assert sent(MODEL, stored) == [{**signed, "reasoning_content": "Hm."}]
    assert sent(MODEL, stored, without=["reasoning_content"]) == [signed]
    assert sent(replace(MODEL, name="other"), stored) == [turn]
    assert sent(replace(MODEL, base_url="http://127.0.0.1:2/v1"), stored) == [turn]


def test_a_botched_call_is_sent_back_in_a_form_that_servers_can_parse():
    stored = to_stored(Reply(calls=[ToolCall("a", "functions.get time", '{"city": Os')]), MODEL)
    function = sent(MODEL, stored)[0]["tool_calls"][0]["function"]
    assert function["name"] == "functions_get_time"
    assert json.loads(function["arguments"]) == {"invalid_json": '{"city": Os'}


def test_ids_of_our_own_keep_each_result_with_its_call():
    turn = to_stored(Reply(calls=[ToolCall("call_0", "get_time", "{}")]), MODEL)
    result = {"role": "tool", "tool_call_id": "call_0", "content": "noon"}
    messages = sent(MODEL, turn, result, turn, result, without=["tool_call_id"])
    ids = [message["tool_calls"][0]["id"] for message in messages[::2]]
    assert ids == [message["tool_call_id"] for message in messages[1::2]]
    assert ids == ["call00001", "call00002"]
