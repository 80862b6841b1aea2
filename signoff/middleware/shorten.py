"""Saving context on tool results, with no model call."""

from dataclasses import dataclass, replace

from signoff.define.inputs import LATE_RESULT, is_late_result
from signoff.define.model import Message, ModelRequest
from signoff.middleware.base import Middleware, ModelContext
from signoff.middleware.cutting import shorten, tokens
from signoff.text import text_of


@dataclass(frozen=True, kw_only=True)
class ShortenToolResults(Middleware):
    """Sends the model only the start and end of long results. The store keeps them whole.

    Args:
        recent_turns: The results of this many of the model's last replies are recent.
        recent_tokens: The limit for each recent result.
        old_tokens: The limit for each older one.
    """

    recent_turns: int = 3
    recent_tokens: int = 20_000
    old_tokens: int = 300

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise ValueError(f"ShortenToolResults: {name} is {value}. Give 1 or more.")

    async def before_model(self, ctx: ModelContext, request: ModelRequest) -> ModelRequest:
        newest_first: list[Message] = []
        age = 0
        for message in reversed(request.messages):
            limit = self.recent_tokens if age < self.recent_turns else self.old_tokens
            if message["role"] == "tool":
                message = _shortened(message, limit)
            elif is_late_result(message):
                message = _shortened(message, limit, LATE_RESULT)
            age += message["role"] == "assistant"
            newest_first.append(message)
        return replace(request, messages=newest_first[::-1])


def _shortened(message: Message, limit: int, mark: str = "") -> Message:
    """With the same images, and with the whole of its `mark`, which says whose words these are."""
    if tokens(text := text_of(message).removeprefix(mark)) <= limit:
        return message
    text = mark + shorten(text, limit)
    if isinstance(message["content"], str):
        return {**message, "content": text}
    images = [part for part in message["content"] if "text" not in part]
    return {**message, "content": [{"type": "text", "text": text}, *images]}
