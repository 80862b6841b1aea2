"""Typed output: asking for it in words, which works on any endpoint, and reading it back."""

from functools import cache
from typing import Any

from pydantic import BaseModel

from signoff.schemas.describe import for_models
from signoff.schemas.near_misses import Misfit
from signoff.schemas.validate import parsed, shown
from signoff.text import to_json

Unfit = Misfit

schema = cache(for_models)


def instruction(output: type[BaseModel]) -> str:
    return (
        "Your final answer must be one JSON object that fits this schema, with no other text:\n"
        + to_json(schema(output))
    )


def repair_message(unfit: Unfit) -> dict[str, str]:
    content = f"That answer doesn't fit the schema: {unfit}. Reply with the corrected JSON alone."
    return {"role": "user", "content": content}


def read(output: type[BaseModel], answer: str) -> Any:
    """The answer as validated JSON."""
    return shown(parsed(output, answer))
