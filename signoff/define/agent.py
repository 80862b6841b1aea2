"""An agent: an instruction, tools, a model and limits."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from signoff import settings
from signoff.define.middleware import Middleware
from signoff.define.model import Model, is_amount, model_named
from signoff.define.parameters import Signature
from signoff.define.tools import ApprovalSetting, Tool, Toolset, check_wire_name
from signoff.errors import SignoffError
from signoff.text import to_json


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """How far to go in continuing one reply whose stream keeps breaking.

    Args:
        continuations: Requests for the rest of the draft that get further and break again.
        seconds: Time spent on them.
        tokens: Text added by them, estimated, since a broken stream reports no usage.
    """

    continuations: int = 3
    seconds: float = 600
    tokens: int = 16_000


@dataclass(frozen=True, eq=False)
class Agent:
    """An agent. It lives on the worker, so it can change while its runs are parked.

    Args:
        instruction: The system prompt. `{name}` is filled from the run's `values`. Or a sync or
            async function of `ctx` that gives it, which is called before each model call.
        description: What a parent agent is told about this one.
        tools: Tools, MCP servers and other agents, which become sub-agents.
        model: A name, a `Model`, or a list of them in failover order. `None` reads SIGNOFF_MODEL.
        max_iterations: Model calls, those of sub-agents included.
        max_tool_calls: Tool calls in the whole run.
        max_total_tokens: Tokens in the whole run, as the endpoints report them.
        max_cost: US dollars in the whole run. Each of its models must have a price.
        max_seconds: Working time in the whole run. Waiting for a person doesn't count.
        max_depth: Levels of sub-agents below this one.
        output: A pydantic model that the answer must fit.
        output_repairs: Turns that the model gets to mend an answer that doesn't fit.
        labels: For each of the page's languages, `en` and `zh`, what it calls this agent, its
            description, and the tools and parameters of its runs: `{"zh": {"refund": "退款"}}`.
            A key such as `"speed=fast"` labels one value, and one with `{blanks}` a summary.
    """

    name: str
    instruction: str | Callable[..., str | Awaitable[str]]
    description: str = ""
    tools: Sequence["Tool | Toolset | Agent"] = ()
    model: str | Model | Sequence[str | Model] | None = None
    max_iterations: int = 20
    _: KW_ONLY
    max_tool_calls: int | None = None
    max_total_tokens: int | None = None
    max_cost: float | None = None
    max_seconds: float | None = None
    max_depth: int = 4
    output: type[BaseModel] | None = None
    output_repairs: int = 2
    recovery: Recovery = Recovery()
    middleware: Sequence[Middleware] = ()
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_wire_name(self.name, "agent")
        object.__setattr__(self, "tools", tuple(self.tools))
        _check_instruction(self)
        if self.max_iterations < 1:
            raise ValueError(f"{self.name}: max_iterations must be at least 1.")
        if self.max_cost is not None and not is_amount(self.max_cost):
            raise ValueError(f"{self.name}: max_cost is a number of dollars, such as 0.5.")
        if self.output and not (
            isinstance(self.output, type) and issubclass(self.output, BaseModel)
        ):
            raise TypeError(f"{self.name}: output must be a subclass of pydantic's BaseModel.")
        for entry in self.tools:
            if not isinstance(entry, Tool | Toolset | Agent):
                name = getattr(entry, "__name__", entry)
                raise TypeError(f"{self.name}: {name!r} is not a tool. Decorate it with @tool.")
        for layer in self.middleware:
            if not isinstance(layer, Middleware):
                raise TypeError(f"{self.name}: {layer!r} is not an instance of Middleware.")
        if self.labels != {}:
            _check_labels(self)
        _by_name(self, self._declared_tools)

    def as_tool(
        self,
        *,
        approval: ApprovalSetting = None,
        guard: Callable[..., Any] | None = None,
        return_directly: bool = False,
        values: Collection[str] | None = None,
    ) -> "SubAgent":
        """This agent as a sub-agent with a policy. `values` names the ones handed to it."""
        return SubAgent(
            name=self.name,
            description=self.description or f"Hand a task to the {self.name} agent.",
            parameters=_TASK,
            function=_task_package,
            context_name="ctx",
            approval=approval,
            guard=guard,
            return_directly=return_directly,
            agent=self,
            values=values,
        )

    @property
    def _is_sample(self) -> bool:
        """Whether signoff bundles it. A gateway that is told of no agent serves only those."""
        return False

    @cached_property
    def _declared_tools(self) -> list[Tool]:
        return [
            entry.as_tool() if isinstance(entry, Agent) else entry
            for entry in self.tools
            if not isinstance(entry, Toolset)
        ]


@dataclass(frozen=True, kw_only=True)
class SubAgent(Tool):
    """A tool whose `function` writes the first message for another agent's loop."""

    agent: Agent
    values: Collection[str] | None


class _ToolsByName(dict[str, Tool]):
    """`get` also finds a tool by the name under which an earlier release stored its calls."""

    def get(self, name: str, default: Any = None) -> Any:
        former = [tool for tool in self.values() if tool.former_name == name]
        return super().get(name, former[0] if len(former) == 1 else default)


def _check_labels(agent: Agent) -> None:
    by_language = TypeAdapter(dict[Literal["en", "zh"], dict[str, str]])
    try:
        labels = by_language.validate_python(agent.labels)
    except ValidationError:
        example = '{"zh": {"refund": "退款"}}'
        raise TypeError(f"{agent.name}: labels go under en or zh, as in {example}.") from None
    object.__setattr__(agent, "labels", labels)


def _check_instruction(agent: Agent) -> None:
    if isinstance(agent.instruction, str):
        return
    try:
        signature = inspect.signature(agent.instruction)
        signature.bind(*["ctx"][: len(signature.parameters)])
    except TypeError:
        raise TypeError(
            f"{agent.name}: the instruction must be text, or a function that takes only ctx."
        ) from None


def sub_agents_of(agent: Agent) -> list[SubAgent]:
    return [tool for tool in agent._declared_tools if isinstance(tool, SubAgent)]


async def tools_of(agent: Agent) -> dict[str, Tool]:
    found = list(agent._declared_tools)
    for entry in agent.tools:
        if isinstance(entry, Toolset):
            found += await entry.tools()
    return _by_name(agent, found)


def models_of(agent: Agent) -> list[Model]:
    """The models to try, in failover order."""
    given = settings.model_names() if agent.model is None else agent.model
    listed = [given] if isinstance(given, str | Model) else given
    if not listed:
        raise SignoffError(
            "no_model",
            f"Agent {agent.name!r} has no model. Set SIGNOFF_MODEL and OPENAI_API_KEY "
            "(and OPENAI_BASE_URL for another provider), or pass Agent(model=...). "
            "An agent that only takes direct calls needs none: leave its instruction empty.",
        )
    return [model_named(model) if isinstance(model, str) else model for model in listed]


def _by_name(agent: Agent, tools: list[Tool]) -> dict[str, Tool]:
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise ValueError(f"{agent.name}: {count} tools are named {name!r}. Rename one.")
    return _ToolsByName({tool.name: tool for tool in tools})


def _task_package(
    ctx: Any, task: str, evidence: tuple[str, ...] = (), expected_output: str = ""
) -> str:
    """The only message that a sub-agent gets.

    Args:
        task: What to do, complete in itself: the agent sees nothing of this conversation.
        evidence: Facts that it needs, such as results of your own calls.
        expected_output: What its answer should hold.
    """
    package = {
        "task": task,
        "verified_user": ctx.user,
        "values": dict(ctx.values),
        "evidence": evidence,
        "expected_output": expected_output,
    }
    return to_json({name: part for name, part in package.items() if part})


_TASK = Signature(_task_package, "task")
