"""What a front end sends. Fields that are not named here are never read."""

from typing import Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from signoff.core.request_view import RequestView
from signoff.define.model import Message
from signoff.define.parameters import explain
from signoff.errors import SignoffError
from signoff.web.shapes import example


class _Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class ShownMessage(BaseModel):
    """A message on the front end's screen, which anyone there may have made up."""

    model_config = ConfigDict(extra="allow")

    id: str
    role: str
    content: Any = None

    @property
    def text(self) -> str:
        match self.content:
            case str():
                return self.content
            case list() if all(isinstance(p, dict) and "text" in p for p in self.content):
                return "\n".join(str(part["text"]) for part in self.content)
        remedy = "Send only text here, and files as a form to /api/runs or /api/requests/ID/answer."
        raise SignoffError("invalid_input", f"Message {self.id!r} is not text. {remedy}")


class Context(_Shape):
    description: str
    value: str


class Payload(BaseModel):
    """A person's answer to an interrupt."""

    # An unknown field may be a misspelt edit, and then the original must not be approved.
    model_config = ConfigDict(extra="forbid")

    approved: StrictBool | None = None
    comment: str | None = None
    arguments: dict[str, Any] | None = Field(
        None, validation_alias=AliasChoices("arguments", "editedArgs")
    )
    text: str | None = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if (self.approved is None) == (self.text is None):
            raise ValueError("give either `approved` or `text`")
        return self

    @property
    def decision(self) -> dict[str, Any]:
        if self.text is not None:
            return {"decision": "answer", "text": self.text}
        if self.approved:
            return {"decision": "approve", "comment": self.comment, "arguments": self.arguments}
        return {"decision": "deny", "comment": self.comment}

    def repeats(self, view: RequestView, by: str) -> bool:
        """AG-UI lets a front end send the same resume again."""
        if (closed := view.closed) is None:
            # With none missing, it waits for one of its signers to approve it again.
            signed = by in view.opened.signers and view.opened.missing
            return bool(signed and self.approved and self.arguments is None)
        ended = "approved" if closed.decision == "edited" else closed.decision
        decision = {None: "answered", True: "approved", False: "denied"}[self.approved]
        closed_it = (closed.by, ended, closed.text) == (by, decision, self.text)
        # The store has an edit as it was validated, where 300 may have become "300".
        edit, stored = self.arguments or {}, closed.arguments or view.opened.arguments
        is_as_stored = all(stored.get(name) in (value, str(value)) for name, value in edit.items())
        return (closed_it or (by in closed.signers and decision == "approved")) and is_as_stored


class Resume(_Shape):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None

    @property
    def answer(self) -> Payload | None:
        """None if the person walked away from the interrupt."""
        try:
            return Payload.model_validate(self.payload) if self.status == "resolved" else None
        except ValidationError as error:
            raise SignoffError(
                "invalid_resume",
                f"The payload for {self.interrupt_id} won't do ({explain(error)}). Send "
                '{"approved": true} or false, with optional "comment" and "arguments", '
                'or {"text": …}.',
            ) from None


class RunAgentInput(_Shape):
    model_config = example(
        threadId="thread-1",
        runId="run-1",
        messages=[{"id": "message-1", "role": "user", "content": "What is the refund policy?"}],
    )

    thread_id: str
    run_id: str
    messages: list[ShownMessage]
    context: list[Context] | None = None
    resume: list[Resume] | None = None

    @property
    def newest(self) -> ShownMessage | None:
        """The only message that can reach the model. The session has the true history."""
        return next((each for each in reversed(self.messages) if each.role == "user"), None)

    def as_input(self, said: ShownMessage) -> str | list[Message]:
        if not self.context or not said.text.strip():
            return said.text
        lines = "".join(f"\n- {each.description}: {each.value}" for each in self.context)
        texts = (f"Context from my screen:{lines}", said.text)
        return [{"role": "user", "content": text} for text in texts]
