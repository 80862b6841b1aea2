"""The messages of a request: the system prompt, and a transcript that endpoints accept."""

import asyncio
import inspect
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from signoff.core import results
from signoff.define.agent import Agent
from signoff.define.callables import contained, invoke
from signoff.define.context import RunContext
from signoff.define.model import Message, ModelRequest
from signoff.define.tools import Toolset
from signoff.errors import Blocked, SignoffError
from signoff.schemas.describe import for_models
from signoff.store.messages import transcripts
from signoff.text import clean, fill, text_of, to_json
from signoff.withheld import withheld

_INSTRUCTION_SECONDS = 60
_NO_RESULT = results.problem(
    "unknown",
    "outcome_unknown",
    "This call came with imported messages, and its result did not.",
    "It may or may not have happened. Check before you repeat it.",
).text
# Asked for in words, which works on any endpoint.
_ANSWER_IN_JSON = (
    "Your final answer must be one JSON object that fits this schema, with no other text:\n"
)

output_schema = cache(for_models)


@dataclass
class Sent:
    """A request as middleware has left it. Origins need to know what the model was shown.

    Attributes:
        built: Its messages as they are stored, if a hook or a refusal may have changed them.
        stored: Has the same, but for the instruction, and is quick to search.
    """

    request: ModelRequest
    built: Sequence[Message] | None
    stored: Container[Message]
    system: str
    agent: Agent
    ctx: RunContext

    @property
    def offered(self) -> set[str]:
        return {offer["function"]["name"] for offer in self.request.tools}

    @cached_property
    def changes(self) -> tuple[list[Message], list[Message]] | None:
        """The messages that hooks have added or changed, and those that they have kept."""
        if self.built is None or list(self.request.messages) == self.built:
            return None
        added, kept = list[Message](), list[Message]()
        for message in self.request.messages:
            is_kept = message in self.stored or message in self.built[:1]
            (kept if is_kept else added).append(message)
        return added, kept

    def instruction(self, trusted_values: bool) -> dict[str, str] | None:
        """For `TurnRow.instruction`."""
        if not self.system:
            return None
        told, system = {"text": self.system}, {"role": "system", "content": self.system}
        if self.changes and system not in self.changes[1]:
            told["shown"] = transcripts.left_of(system, self.changes[0])["text"]
        given, values = self.agent.instruction, self.ctx.values
        if isinstance(given, str) and values and not trusted_values:
            told["own"] = _joined(self.agent, fill(given, dict.fromkeys(values, "_")))
        return told


async def system_prompt(agent: Agent, ctx: RunContext) -> str:
    given = agent.instruction
    own = fill(given, ctx.values) if isinstance(given, str) else await _written_by(given, ctx)
    return _joined(agent, own)


def _joined(agent: Agent, own: str) -> str:
    parts = [own]
    parts += [entry.instruction for entry in agent.tools if isinstance(entry, Toolset)]
    parts += [_ANSWER_IN_JSON + to_json(output_schema(agent.output))] if agent.output else []
    return "\n\n".join(filter(None, parts))


async def _written_by(function: Callable[..., Any], ctx: RunContext) -> str:
    """Its braces are not filled, since it may quote what a user wrote."""
    call = partial(function, ctx) if inspect.signature(function).parameters else function
    try:
        async with asyncio.timeout(_INSTRUCTION_SECONDS):
            with contained():
                text = await invoke(call, {})
    except Blocked as blocked:
        raise SignoffError("blocked", str(blocked)) from None
    except Exception as error:
        problem = "raised " + withheld(error, f"the instruction of {ctx.path[-1]}")
    else:
        if isinstance(text, str):
            return clean(text)
        problem = f"returned {type(text).__name__}, and not text"
    raise SignoffError("instruction_failed", f"The instruction of {ctx.path[-1]} {problem}.")


def paired(transcript: Sequence[Message]) -> list[Message]:
    """With one result right after each call, which imported messages often lack.

    Endpoints refuse anything else, and would do so in every later run of the session.
    """
    groups: list[tuple[list[Message], list[Any]]] = []  # Messages, and their calls still open.
    callers: dict[Any, tuple[list[Message], list[Any]]] = {}
    for message in transcript:
        if message.get("role") != "tool":
            ids = [call.get("id") for call in message.get("tool_calls") or ()]
            groups.append(([message], ids))
            callers |= dict.fromkeys(ids, groups[-1])
            continue
        messages, unanswered = callers.get(id := message.get("tool_call_id"), ([], []))
        if id in unanswered:
            unanswered.remove(id)
            messages.append(message)
        else:
            content = f"The result of a tool call that is not shown:\n{text_of(message)}"
            groups.append(([{"role": "user", "content": content}], []))
    for messages, unanswered in groups:
        messages += [
            {"role": "tool", "tool_call_id": id, "content": _NO_RESULT} for id in unanswered
        ]
    return [message for messages, _ in groups for message in messages]
