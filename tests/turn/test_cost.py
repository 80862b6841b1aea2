"""What a call and a run cost, and `max_cost`."""

from dataclasses import replace

import genai_prices
import pytest

from signoff import Agent, Model, RunFailed, tool
from signoff.middleware import Middleware, Reply, Usage
from signoff.testing import ScriptedModel, call
from signoff.wire.usage import Tally
from tests.support import events_of
from tests.wire import error, fragment, stream, text
from tests.wire.events import message, output, response, said
from tests.wire.test_replies import assemble

PRICES = {"input": 2, "output": 10, "cached": 0.2, "cache_write": 2.5}
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}
A_DOLLAR = {"input": 0, "output": 1_000_000}  # A scripted reply is one token.


@tool(read_only=True)
def look() -> str:
    """Look."""
    return "seen"


def cost(model, usage):
    tally = Tally()
    tally.count(usage)
    return tally.priced(model).cost


OPENAIS = {
    "input_tokens": 1000,
    "input_tokens_details": {"cached_tokens": 600},
    "output_tokens": 9,
    "output_tokens_details": {"reasoning_tokens": 5},
}
ANTHROPICS = {
    "input_tokens": 100,
    "cache_read_input_tokens": 600,
    "cache_creation_input_tokens": 300,
    "output_tokens": 1,
    "output_tokens_details": {"thinking_tokens": 5},
}
CHATS = {
    name.replace("input", "prompt").replace("output", "completion"): n
    for name, n in OPENAIS.items()
}


@pytest.mark.parametrize(
    "api, events",
    [
        ("chat", stream(*text("Hi"), {"usage": CHATS})["sse"][:-1]),
        ("responses", response(output("Hi"), usage=OPENAIS)),
        ("anthropic", message(said("Hi"), usage=ANTHROPICS)),
    ],
)
def test_cached_tokens_are_part_of_the_prompts_on_every_wire(api, events):
    assert assemble(api, events)[0].usage == Usage(1000, 9, 1009, 600, 5)


@pytest.mark.parametrize(
    "usage, dollars",
    [
        (COUNTS, 0.003),
        (COUNTS | {"prompt_tokens_details": {"cached_tokens": 500}}, 0.0021),
        (COUNTS | {"prompt_cache_hit_tokens": 500}, 0.0021),
        (COUNTS | {"cache_creation_input_tokens": 1000}, 0.0035),
        (COUNTS | {"total_tokens": 1200}, 0.004),
        (COUNTS | {"cost": 0.5}, 0.5),
        (COUNTS | {"cost": 0}, 0),
        (COUNTS | {"cost": {"total_cost": 0.5}}, 0.5),
        (COUNTS | {"cost_in_usd_ticks": 5e9}, 0.5),
        (COUNTS | {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, 1),
        (COUNTS | {"cost": -1}, 0.003),
        (COUNTS | {"cost": float("nan")}, 0.003),
        ({}, None),
    ],
)
def test_the_providers_figure_comes_before_the_users_prices(usage, dollars):
    assert cost(Model("gpt-5", prices=PRICES), usage) == dollars


@pytest.mark.parametrize("url", [None, "https://api.openai.com/v1"])
def test_a_list_price_is_the_last_resort_and_an_unknown_one_is_none(url):
    usage = genai_prices.Usage(input_tokens=1000, cache_read_tokens=600, output_tokens=9)
    listed = genai_prices.calc_price(usage, "gpt-5").total_price
    assert cost(Model("gpt-5", base_url=url), OPENAIS) == float(listed) > 0
    assert cost(Model("mine", base_url=url), OPENAIS) is None


def test_a_sum_with_an_unknown_part_is_unknown():
    known, unknown = Usage(1, 1, 2, 1, 1, 0.1), Usage(1, 1, 2)
    assert known + Usage() + known + known == Usage(3, 3, 6, 3, 3, 0.3)
    partly = known + unknown + known
    assert (partly.cost, partly.known_cost, known.known_cost) == (None, 0.2, 0.1)


async def test_max_cost_stops_a_run_and_counts_its_sub_agents(kit):
    with ScriptedModel(call("helper", task="Look."), "Done.") as a, ScriptedModel("Seen.") as b:
        helper = Agent("helper", "Look.", model=replace(b.model, prices=A_DOLLAR))
        model = replace(a.model, prices=A_DOLLAR)
        run = await kit.start(Agent("a", "Help.", tools=[helper], model=model, max_cost=1.5), "Go.")
        events = await events_of(run)

    assert [event.usage.cost for event in events if event.type == "message"] == [1, 1]
    assert events[-1].error.code == "max_cost" and "1.5 US dollars" in events[-1].error.message
    assert events[-1].usage.cost == (await run.status()).usage.cost == 2


async def test_max_cost_refuses_to_start_if_any_model_of_the_run_has_no_price(kit):
    with ScriptedModel("Done.") as server:
        model = replace(server.model, prices=PRICES)
        helper = Agent("helper", "Look.", model=[model, replace(server.model, name="spare")])
        agent = Agent("a", "Help.", tools=[helper, look], model=model, max_cost=1)
        with pytest.raises(RunFailed, match="'spare' has no known price") as caught:
            await (await kit.start(agent, "Go.")).result()

    assert caught.value.code == "no_price" and not server.requests
    assert await (await kit.client.call("a", "look", {})).result() == "seen"


async def test_a_reply_with_no_usage_is_not_free(kit):
    with ScriptedModel(call("look"), stream(fragment(0, "b", "look", "{}")), "Done.") as server:
        agent = Agent("a", "Help.", tools=[look], model=replace(server.model, prices=PRICES))
        unlimited = (await events_of(await kit.start(agent, "Go.")))[-1]
        limited = (await events_of(await kit.start(replace(agent, max_cost=9), "Go.")))[-1]

    assert (unlimited.output, unlimited.usage.cost) == ("Done.", None)
    assert unlimited.usage.known_cost > 0
    assert limited.error.code == "max_cost" and "unknown" in limited.error.message


async def test_a_hook_hides_no_cost_and_a_refused_request_adds_none(kit):
    class AskTwice(Middleware):
        async def around_model(self, ctx, request, proceed):
            return Reply((await proceed(request)).text + (await proceed(request)).text)

    def answer(request):
        return error(400, "Unknown field stream_options.") if "stream_options" in request else "Hi"

    with ScriptedModel(answer) as server:
        model = replace(server.model, prices=A_DOLLAR)
        run = await kit.start(Agent("a", "Help.", model=model, middleware=[AskTwice()]), "Go.")
        assert (await events_of(run))[-1].usage.cost == 2


@pytest.mark.parametrize("amount", [-1, "1", True, float("nan")])
def test_max_cost_is_a_number_of_dollars(amount):
    with pytest.raises(ValueError, match="max_cost is a number of dollars"):
        Agent("a", "Help.", max_cost=amount)
