"""A request to a model and its reply, with the middleware around them."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from signoff.define.context import RunContext
from signoff.define.model import Message, ModelRequest, Reply
from signoff.events import Usage
from signoff.middleware import ModelContext
from signoff.step import hooks
from signoff.step.activity import report_read
from signoff.step.masking import mask
from signoff.store import Store
from signoff.store.messages import files, transcripts
from signoff.store.runs import turns
from signoff.text import clean, clean_json
from signoff.turn import failover, interim, search
from signoff.turn.attempt import OpenAttempt
from signoff.turn.draft import OverlapTrimmer, continuation
from signoff.turn.left_out import Piece, Transcript, Why
from signoff.turn.prompt import Sent, output_schema, paired, system_prompt
from signoff.turn.recent import Messages
from signoff.wire import Endpoints, ModelFault, without_thinking
from signoff.wire.faults import Blame


class Exchange:
    sent: Sent  # These three are set by `reply`.
    messages: Messages
    transcript: Transcript

    def __init__(self, open: OpenAttempt, endpoints: Endpoints, store: Store) -> None:
        self._open = open
        self._kept = open.draft.text
        self._middleware = open.scope.middleware
        own = (open.attempts[-1].index, open.model.name)  # A list may hold one name twice.
        self._without = {a.drop for a in open.attempts if a.drop and (a.index, a.model) == own}
        self._complete = partial(endpoints.complete, open.model, pace=open.draft.pace)
        self._options: set[str] = set()
        self._contents = files.Contents(open.conversation)
        self._read = store.read
        run = open.scope.context["run"]
        self._write: Callable[..., Any] = lambda *change: store.write(run, *change)
        self._usages: list[Usage] = []
        self._unsure: dict[str, Any] | None = None
        self.answers = list(open.attempts[-1].answers)

    @property
    def _ctx(self) -> ModelContext:
        """Not kept: in a cycle, the request's files would stay in memory until a collection."""
        return ModelContext(
            **self._open.scope.context,
            model=self._open.model,
            complete=self._ask_aside,
            recall=self._recall,
            remember=self._remember,
        )

    async def reply(self) -> Reply:
        self.messages = self._open.messages()
        self.transcript = Transcript(self.messages.stored, self._open.left_out)
        try:
            blame = self._open.attempts[-1].seeks
            reply = await (self._search(blame) if blame else self._ask({}))
        except ModelFault as fault:
            if fault.blame == "unclear" and await self._must_be_answered():
                fault.blame = "content"
            if fault.blame and not any(search.guesses(self._suspects(fault.blame), fault.blame)):
                fault.blame = None
            raise
        finally:
            self._contents.clear()
        with hooks.failing_the_run():
            for layer in self._middleware[::-1]:
                reply = await layer.after_model(self._ctx, reply)
            return replace(reply, text=clean(reply.text), usage=self._usage(reply))

    async def _search(self, blame: Blame) -> Reply:
        """The reply to as much of the transcript as the model takes. No reader sees the others."""
        why: Why = "no_room" if blame == "size" else "refused"
        known, refusal = iter(list(self.answers)), ModelFault("The request was refused.")
        taken: tuple[Reply, Sent, dict[str, Any]] | None = None

        async def ask(out: search.Unit) -> tuple[Reply, Sent, dict[str, Any]]:
            # A hook's summary of a request that lacks too much must not be kept.
            self._unsure = memos = dict[str, Any]()
            return await self._ask({piece.id: why for piece in out}), self.sent, memos

        async def is_taken(out: search.Unit) -> bool:
            nonlocal taken, refusal
            if (answer := next(known, None)) is not None:
                return answer
            try:
                taken, answer = await ask(out), True
            except ModelFault as fault:
                # What looks like an outage is a refusal only once it has been seen before.
                last, this = self._open.attempts[-2:]
                is_again = last.seeks and last.blame and len(self.answers) == len(this.answers)
                is_sure = not fault.transient or blame == "files" or is_again
                if fault.drop or not (fault.blame and is_sure):
                    raise
                fault.__traceback__ = None  # It holds the request, in a cycle.
                self._usages += [fault.usage] if fault.usage != Usage() else []
                refusal, answer = ModelFault(fault.reason, retry_after=fault.retry_after), False
            self.answers.append(answer)
            return answer

        if (out := await search.least_to_leave_out(self._suspects(blame), blame, is_taken)) is None:
            raise refusal
        reply, self.sent, memos = taken or await ask(out)
        self._unsure = None
        for name, value in memos.items():
            await self._remember(name, value)
        # The reply itself says that the reasoning before it is void, and later reasoning is not.
        self.transcript.out |= {piece.id: why for piece in out if piece.id != "own_reasoning"}
        return reply

    def _suspects(self, blame: Blame) -> list[Piece]:
        """A refusal that names no cause is most often of a setting, so at first no text goes."""
        found = self.transcript.suspects(calls_wait=bool(self._open.waiting))
        wordless = [p for p in found if p.kind == "file" or (p.kind == "message" and not p.size)]
        return wordless if blame == "unclear" else found

    async def _must_be_answered(self) -> bool:
        """If it failed, waiting calls would be lost, or a session would have failed twice."""
        run = self._open.scope.context["run"]
        return bool(self._open.waiting) or await self._read(turns.follows_a_failure, run)

    async def _recall(self, name: str) -> Any:
        if self._unsure and name in self._unsure:
            return self._unsure[name]
        return await self._write(transcripts.recall, self._open.lease.turn.parent, name)

    async def _remember(self, name: str, value: Any) -> None:
        if self._unsure is not None:
            self._unsure[name] = clean_json(value)
        else:
            lease = self._open.lease
            await self._write(transcripts.remember, lease.turn, lease.epoch, name, value)

    async def _ask(self, more: Mapping[str, Why]) -> Reply:
        """Without `more`, besides what the transcript is known to go without."""
        self._options = {each.id for each in search.OPTIONS} & {*self.transcript.out, *more}
        request = await self._request(self.transcript.without(more))
        try:
            return await self._through_hooks(request)
        finally:
            if self.transcript.has_parts:
                stored = self._contents.taken_out_of(self.sent.request.messages)
                self.sent.request = replace(self.sent.request, messages=stored)

    async def _through_hooks(self, request: ModelRequest) -> Reply:
        with hooks.failing_the_run():
            for layer in self._middleware:
                request = await layer.before_model(self._ctx, request)
            self.sent.request = request
            proceed: Any = self._stream
            for layer in hooks.overriding(self._middleware, "around_model")[::-1]:
                proceed = partial(_around, layer.around_model, self._ctx, proceed)
            reply: Reply = await proceed(request)
            return reply

    async def count_unused_replies(self) -> None:
        """A reply that a hook has thrown away was paid for."""
        if self._usages:
            await self._write(turns.spend, sum(self._usages, Usage()))

    def _usage(self, reply: Reply) -> Usage:
        """What was really used: a hook may have asked twice, or never, or made a new reply."""
        if reply.usage not in (Usage(), *self._usages):
            return reply.usage
        return sum(self._usages, Usage()) if self._usages else Usage(cost=0)

    async def _request(self, shown: Sequence[Message]) -> ModelRequest:
        agent = self._open.agent
        ctx = RunContext(**self._open.scope.context)
        instruction = await system_prompt(agent, ctx)
        system: list[Message] = [{"role": "system", "content": instruction}] if instruction else []
        tools = await self._open.scope.tools()
        withdraw = (
            [interim.offer(tools)] if interim.may_withdraw(self._open.lease.turn, tools) else []
        )
        may_change = any(
            hooks.overriding(self._middleware, f"{n}_model") for n in ("before", "around")
        )
        is_whole, whole = shown is self.transcript.stored, self.messages.paired
        built = system + whole if may_change or not is_whole else None
        messages = whole if is_whole else paired(shown)
        if may_change:  # A hook may change a message where it is.
            system, messages = deepcopy(system), self.messages.lend(messages)
        messages = system + messages
        if self.transcript.has_parts:
            messages = await self._read(self._contents.put_into, messages)
        request = ModelRequest(
            messages,
            [tool.offer for tool in tools.values()] + withdraw,
            output_schema(agent.output) if agent.output else None,
        )
        self.sent = Sent(request, built, self.messages, instruction, agent, ctx)
        return request

    async def _stream(self, request: ModelRequest) -> Reply:
        draft, kept = self._open.draft, self._kept
        self.sent.request = request
        draft.become(kept)  # A hook may proceed more than once.
        if kept:
            request = ModelRequest(continuation(request.messages, kept), request.tools)
        # What `after_model` would remove must not reach readers first.
        live = not hooks.overriding(self._middleware, "after_model")
        # A postponed turn has no last round, so its broken drafts would fill the log.
        live = live and not failover.was_postponed(self._open.attempts)
        live = live and not self._open.attempts[-1].seeks
        trimmer, read = OverlapTrimmer(kept, on_restart=draft.discard), len(kept)

        def on_delta(kind: Literal["text", "reasoning"], text: str) -> None:
            nonlocal read
            report_read(read := read + len(text))
            if live:
                draft.add(kind, trimmer.feed(text) if kind == "text" else text)

        reply = await self._observed(request, on_delta, None if kept else draft.discard)
        reply = without_thinking(reply) if kept else reply
        self._usages.append(reply.usage)
        draft.add("text", trimmer.flush())
        return replace(reply, text=draft.text) if live else reply

    async def _ask_aside(self, messages: Sequence[Message]) -> str:
        reply = await self._observed(ModelRequest(messages), lambda kind, text: None, lambda: None)
        await self._write(turns.spend, reply.usage)
        return reply.text

    async def _observed(self, request: ModelRequest, on_delta: Any, on_discard: Any) -> Reply:
        ctx = self._ctx
        async with hooks.observed(self._middleware, ctx, "model", ctx.model.name) as end:
            without = self._without | self._options
            reply = await self._complete(request, on_delta, without, on_discard)
            end["usage"] = reply.usage
            for call in reply.calls:  # Hooks see these before the store has them.
                mask().learn(call.name, call.arguments)
        return reply


async def _around(hook: Any, ctx: ModelContext, proceed: Any, request: ModelRequest) -> Any:
    return await hook(ctx, request, proceed)
